"""Train on private records and publish a student. From the project's root: python examples/student.py"""

from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from privagg.integrations import suggest_teachers
from privagg.integrations.sklearn import PrivateEnsembleClassifier

X, y = make_classification(24_000, n_clusters_per_class=1, random_state=0)
private, public, test = slice(20_000), slice(20_000, 22_000), slice(22_000, None)

budget = {"epsilon": 1.0, "delta": 1e-6}
teachers = suggest_teachers(20_000, 2, **budget)
ensemble = PrivateEnsembleClassifier(LogisticRegression(), teachers, classes=[0, 1], **budget)
student = ensemble.fit(X[private], y[private]).fit_student(X[public])

print(ensemble.guarantee_)
print("accuracy:", student.score(X[test], y[test]))
