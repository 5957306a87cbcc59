"""A scikit-learn model behind a web endpoint, calibrated and watched by calibwatch.

calibwatch serve &
uvicorn --app-dir examples sklearn_server:app &
curl localhost:8000/predict --json '{"id": "a1", "features": [0.3, -1.2, 0.8, 0.1, 2.0, -0.4]}'
curl localhost:8000/outcome --json '{"id": "a1", "churned": true}'
calibwatch status
"""

from contextlib import asynccontextmanager

from fastapi import FastAPI
from pydantic import BaseModel, Field, FiniteFloat
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB

from calibwatch.client import Client

FEATURES = 6


def customers():
    """Made-up data whose features repeat each other, which makes naive Bayes overconfident."""
    return make_classification(10_000, FEATURES, n_informative=2, n_redundant=4, flip_y=0.2, random_state=0)


features, churned = customers()
classifier = GaussianNB().fit(features[:2000], churned[:2000])

client = Client()
churn = client.model("churn", version="naive-bayes-1")


@asynccontextmanager
async def lifespan(app):
    churn.wait_for_calibrator(timeout_seconds=15)
    yield
    client.close()  # uvicorn ends by a signal, so Python's exit handlers would not get to flush.


app = FastAPI(lifespan=lifespan)


class Customer(BaseModel):
    id: str
    features: list[FiniteFloat] = Field(min_length=FEATURES, max_length=FEATURES)


class Outcome(BaseModel):
    id: str
    churned: bool


@app.post("/predict")
async def predict(customer: Customer):
    score = classifier.predict_proba([customer.features])[0, 1]
    return {"score": score, "probability": churn.serve(customer.id, score)}


@app.post("/outcome", status_code=204)
async def outcome(outcome: Outcome):
    churn.log_outcome(outcome.id, outcome.churned)
