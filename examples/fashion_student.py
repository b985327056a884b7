"""From 60,000 private images to a model that is safe to publish, at (1, 1e-6).

From the project's root: python -m examples.fashion_student
"""

import argparse
from pathlib import Path

from sklearn.linear_model import RidgeClassifier

from examples.papers import idx
from examples.student_data import load_fashion
from privagg.integrations import suggest_teachers
from privagg.integrations.sklearn import PrivateEnsembleClassifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=idx.FASHION_MNIST, help="directory of IDX files")
    parser.add_argument("--epsilon", type=float, default=1.0)
    options = parser.parse_args()
    budget = {"epsilon": options.epsilon, "delta": 1e-6}
    try:
        task, teachers = load_fashion(options.data), suggest_teachers(60_000, 10, **budget)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    ensemble = PrivateEnsembleClassifier(RidgeClassifier(3), teachers, classes=range(10), **budget)
    student = ensemble.fit(*task.private).fit_student(task.public, RidgeClassifier())
    print(ensemble.guarantee_)
    print(f"accuracy: {student.score(*task.test):.3f}")


if __name__ == "__main__":
    main()
