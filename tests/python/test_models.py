"""Features and models, beside Python's xgboost."""

import numpy as np
import pandas as pd
import pytest
import swathe as sw
import xgboost
from swathe import col


def test_a_model_gives_a_booster_and_scores_raw_pandas(session, tmp_path):
    random = np.random.default_rng(1)
    raw = pd.DataFrame({"x": random.normal(size=2000), "city": random.choice(list("abc"), 2000)})
    raw["late"] = raw.x + (raw.city == "a") > 0.5
    rows = session.from_pandas(raw).split(0.8, 0.2)
    train, held = (rows.filter(col("split") == part).drop("split") for part in ("train", "validation"))
    options = {
        "objective": "binary:logistic",
        "rounds": 5,
        "transform": "x * 2 AS twice, target_encode(city, late) AS city",
    }
    model = train.create_model(tmp_path / "m", "late", validation=held, **options)
    assert held.evaluate(model).to_dicts()[0]["auc"] > 0.95
    assert model.feature_importance().to_arrow()["feature"].to_pylist() == ["twice", "city"]

    new = raw.sample(50, random_state=0).drop(columns="late")
    scored = session.read_model(tmp_path / "m").predict(new)
    features = session.from_pandas(new).with_row_index().transform(model, keep="index").sort("index").drop("index")
    assert list(scored.index) == list(new.index) and list(scored) == ["x", "city", "prediction"]
    np.testing.assert_allclose(
        scored.prediction, model.to_xgboost().predict(xgboost.DMatrix(features.to_pandas())), 1e-6
    )
    with pytest.raises(sw.NotFoundError):
        session.read_model(tmp_path / "none")
