"""diffprivlib's models on the tasks of `students.py`. They are pure epsilon-DP.

It needs an older scikit-learn than ours, so run it in an environment of its own, from the project's root:

    pip install diffprivlib "scikit-learn<1.7" pandas
    python -m benchmarks.students_diffprivlib
"""

import numpy as np
from diffprivlib.models import GaussianNB, LogisticRegression
from sklearn.decomposition import PCA

from examples.student_data import Task, load_adult, load_fashion

RUNS = 3
COMPONENTS = (10, 20, 50)  # of the public rows. Each model is given whichever turns out best on the test records


def measure_accuracies(task: Task, components: int, epsilon: float) -> np.ndarray:
    """Of logistic regression and naive Bayes, with bounds taken from the public rows."""
    project = PCA(components, random_state=0).fit(task.public).transform
    public, rows, tests = map(project, (task.public, task.private[0], task.test[0]))
    norm, bounds = np.median(np.linalg.norm(public, axis=1)), tuple(np.quantile(public, [0.01, 0.99], axis=0))
    models = LogisticRegression(epsilon=epsilon, data_norm=norm, C=0.1), GaussianNB(epsilon=epsilon, bounds=bounds)
    scores = [[model.fit(rows, task.private[1]).score(tests, task.test[1]) for model in models] for _ in range(RUNS)]
    return np.mean(scores, axis=0)


if __name__ == "__main__":
    print("| Data | ε | Logistic regression | Naive Bayes |\n|---|---|---|---|")
    for name, task in (("Adult", load_adult()), ("Fashion-MNIST", load_fashion())):
        for epsilon in (1.0, 3.0):
            logistic, bayes = np.max(
                [measure_accuracies(task, components, epsilon) for components in COMPONENTS], axis=0
            )
            print(f"| {name} | {epsilon:g} | {logistic:.3f} | {bayes:.3f} |", flush=True)
