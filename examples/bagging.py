"""500 trees, each grown on 100 rows, are scored on the rows that they never drew."""

from sklearn.datasets import make_moons
from sklearn.metrics import accuracy_score, classification_report, confusion_matrix
from sklearn.model_selection import train_test_split

import weald

X_train, X_test, y_train, y_test = train_test_split(
    *make_moons(500, noise=0.3, random_state=42), random_state=42
)
model = weald.BaggingClassifier(n_estimators=500, max_samples=100, oob_score=True, random_state=0)

predicted = model.fit(X_train, y_train).predict(X_test)
print(f"Accuracy: {accuracy_score(y_test, predicted):.4f}")
print(confusion_matrix(y_test, predicted))
print(classification_report(y_test, predicted))
print(f"Out of bag: {model.oob_score_:.4f}")
print(weald.compare(model, X_test, y_test))
