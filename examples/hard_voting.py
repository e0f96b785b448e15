"""Three different classifiers vote on the species of an iris."""

from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, classification_report, confusion_matrix
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import weald

X_train, X_test, y_train, y_test = train_test_split(*load_iris(return_X_y=True), random_state=0)
scaler = StandardScaler().fit(X_train)
X_train, X_test = scaler.transform(X_train), scaler.transform(X_test)
model = weald.VotingClassifier(
    [("logistic", LogisticRegression()), ("svm", SVC(kernel="linear")), ("bayes", GaussianNB())]
)

predicted = model.fit(X_train, y_train).predict(X_test)
print(f"Accuracy: {accuracy_score(y_test, predicted):.4f}")
print(confusion_matrix(y_test, predicted))
print(classification_report(y_test, predicted))
print(weald.compare(model, X_test, y_test))
