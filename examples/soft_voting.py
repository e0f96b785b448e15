"""An even soft vote loses to one of its members, so learn the weights."""

from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, classification_report, confusion_matrix
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import weald

X_train, X_test, y_train, y_test = train_test_split(
    *make_moons(500, noise=0.3, random_state=42), random_state=42
)
members = [
    ("tree", weald.DecisionTreeClassifier(random_state=0)),
    ("neighbours", KNeighborsClassifier()),
    ("logistic", LogisticRegression()),
]
even = weald.VotingClassifier(members, voting="soft").fit(X_train, y_train)
print(weald.compare(even, X_test, y_test), end="\n\n")
model = weald.VotingClassifier(members, voting="soft", weights="greedy")

predicted = model.fit(X_train, y_train).predict(X_test)
print(f"Accuracy: {accuracy_score(y_test, predicted):.4f}")
print(confusion_matrix(y_test, predicted))
print(classification_report(y_test, predicted))
print("Learned weights:", model.weights_.round(2))
