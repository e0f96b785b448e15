"""A random forest reads handwritten digits."""

from time import perf_counter

from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, confusion_matrix
from sklearn.model_selection import train_test_split

from weald import RandomForestClassifier

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
forest = RandomForestClassifier(random_state=0)

for which in ("First fit, which compiles or loads the kernels", "Second fit"):
    start = perf_counter()
    forest.fit(X_train, y_train)
    print(f"{which}: {perf_counter() - start:.3f} s")

predicted = forest.predict(X_test)
print(f"Accuracy: {accuracy_score(y_test, predicted):.4f}")
print(confusion_matrix(y_test, predicted))
