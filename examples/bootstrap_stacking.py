"""Small networks are bootstrapped from half of the rows, and on the rest another learns to combine them."""

from sklearn.datasets import make_moons
from sklearn.metrics import accuracy_score, classification_report, confusion_matrix
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import weald

X_train, X_test, y_train, y_test = train_test_split(
    *make_moons(500, noise=0.3, random_state=42), random_state=42
)
network = MLPClassifier((8,), solver="lbfgs", alpha=1.0, max_iter=1000)
model = weald.BootstrapStackingClassifier(network, network, n_estimators=10, holdout=0.5, random_state=0)

predicted = model.fit(X_train, y_train).predict(X_test)
print(f"Accuracy: {accuracy_score(y_test, predicted):.4f}")
print(confusion_matrix(y_test, predicted))
print(classification_report(y_test, predicted))
print(weald.compare(model, X_test, y_test))
