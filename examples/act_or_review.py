"""From a raw table to "act on these rows, review those". This needs pandas."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from skrobust import RobustNaiveBayes, SelectiveClassifier


def simulate_claims(n_rows=20_000):
    """Stand in for `pd.read_csv`: made-up claims with strings, flags and gaps."""
    rng = np.random.default_rng(0)
    valid = rng.random(n_rows) < 0.65

    def draw(values, if_valid, otherwise):
        both = [rng.choice(values, n_rows, p=p) for p in (if_valid, otherwise)]
        return np.where(valid, *both)

    claims = pd.DataFrame(
        {
            "channel": draw(["shop", "web", "post"], [0.6, 0.3, 0.1], [0.1, 0.5, 0.4]),
            "damage": draw(["fault", "wear", "drop"], [0.8, 0.1, 0.1], [0.2, 0.4, 0.4]),
            "receipt": draw([True, False], [0.9, 0.1], [0.35, 0.65]),
            "amount": rng.lognormal(np.where(valid, 4.0, 4.8), 0.6).round(2),
        }
    )
    claims = claims.mask(rng.random(claims.shape) < 0.1)
    return claims.assign(decision=np.where(valid, "pay", "refuse"))


past, new = train_test_split(simulate_claims(), test_size=2_000, random_state=0)
past_decisions, right_decisions = past.pop("decision"), new.pop("decision")

# Promise 95% accuracy on the accepted rows, also if the claims drift by up to RADIUS.
RADIUS = 0.002
model = SelectiveClassifier(
    RobustNaiveBayes(), accuracy=0.95, radius=RADIUS, random_state=0
).fit(past, past_decisions)

accepted, predicted = model.accept(new), model.predict(new)
for title, rows in [("Act on", accepted), ("Review", ~accepted)]:
    accuracy = model.score(new[rows], right_decisions[rows])
    print(f"{title} these {rows.sum()} rows, where the model is {accuracy:.1%} right:")
    print(new.assign(predicted=predicted)[rows].head(), end="\n\n")
