"""Whatever would carry one record to every teacher is refused before any is trained."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, PolynomialFeatures, StandardScaler

from privagg import InvalidInput
from privagg.integrations.sklearn import PrivateEnsembleClassifier

Y = np.arange(120) % 2
X = np.column_stack([Y, 1 + np.random.default_rng(0).uniform(size=120)])


def create_ensemble(*steps):
    estimator = make_pipeline(*steps, GaussianNB())
    return PrivateEnsembleClassifier(estimator, 3, classes=[0, 1], epsilon=1e5, delta=1e-6, queries=10)


def create_type_selector(include="number"):
    numbers, others = make_column_selector(dtype_include=include), make_column_selector(dtype_exclude=include)
    return make_column_transformer((StandardScaler(), numbers), (OneHotEncoder(sparse_output=False), others))


def create_csv(last_age="40"):
    rows = [f"{20 + 20 * label},{'ab'[label]}" for label in Y[:-1]]
    return io.StringIO("\n".join(["age,kind", *rows, f"{last_age},b"]))


@pytest.mark.parametrize(
    "step",
    [
        StandardScaler(),
        PCA(),
        SimpleImputer(),
        OneHotEncoder(),
        make_pipeline(Normalizer(), StandardScaler()),
        make_union(Normalizer(), PCA()),
        make_column_transformer((Normalizer(), [0]), remainder=StandardScaler()),
        FunctionTransformer(lambda rows: rows - rows.mean(axis=0)),
    ],
)
def test_stateful_or_row_mixing_preceding_step_is_rejected(step):
    with pytest.raises(InvalidInput, match="before the ensemble in a Pipeline"):
        make_pipeline(step, create_ensemble()).fit(X, Y)


@pytest.mark.parametrize(
    "wrap", [make_pipeline, lambda model: GridSearchCV(model, {"name": ["a"]}, error_score="raise")]
)
def test_pipeline_is_detected_through_wrappers(wrap):
    with pytest.raises(InvalidInput, match="StandardScaler"):
        make_pipeline(StandardScaler(), wrap(create_ensemble())).fit(X, Y)


@pytest.mark.parametrize(
    "step",
    [
        "passthrough",
        Normalizer(),
        FunctionTransformer(np.sqrt),
        PolynomialFeatures(include_bias=False),
        FrozenEstimator(PCA().fit(X[:9])),
        SimpleImputer(strategy="constant", keep_empty_features=True),
        make_column_transformer((OneHotEncoder(categories=[[0, 1]]), [0]), remainder="passthrough"),
    ],
)
def test_row_wise_preceding_step_is_accepted(step):
    assert make_pipeline(step, create_ensemble()).fit(X, Y).score(X[:10], Y[:10]) == 1


@pytest.mark.parametrize("read", [pd.read_csv, lambda text: pl.read_csv(text, infer_schema_length=None)])
def test_text_column_from_one_malformed_cell_is_rejected(read):
    with pytest.raises(InvalidInput, match="column 'age' is text") as error:
        create_ensemble(OneHotEncoder(sparse_output=False)).fit(read(create_csv("secret")), Y)
    assert "secret" not in str(error.value)


def test_selecting_by_type_works_unless_one_record_decided_the_type():
    clean = pd.read_csv(create_csv())
    assert create_ensemble(create_type_selector()).fit(clean, Y).score(clean[:10], Y[:10]) == 1
    for malformed in (
        pd.read_csv(create_csv("?")),
        clean.assign(age=[*clean.age[1:], "?"]),
        clean.assign(age=[True, None] * 60),
    ):
        with pytest.raises(InvalidInput, match="column 'age' is text"):
            create_ensemble(create_type_selector()).fit(malformed, Y)


def test_selector_that_distinguishes_integers_from_floats_is_rejected():
    with pytest.raises(InvalidInput, match="picks 'age' by a type"):
        create_ensemble(create_type_selector("int64")).fit(pd.read_csv(create_csv()), Y)


@pytest.mark.parametrize(
    "mix",
    [
        lambda rows: rows[["size"]] / rows["size"].max(),
        lambda rows: rows[["gappy"]].fillna(rows["gappy"].mean()),
        lambda rows: rows[["gappy"]].ffill(),
        lambda rows: pd.get_dummies(rows["kind"]),
    ],
)
def test_row_mixing_function_is_rejected_at_any_row_index(mix):
    frame = pd.DataFrame({"size": np.r_[9.0, np.ones(599)], "gappy": np.ones(600), "kind": ["a", "b"] * 300})
    frame.loc[599, ["gappy", "kind"]] = np.nan, "rare"
    with pytest.raises(InvalidInput, match="another result beside other rows"):
        make_pipeline(FunctionTransformer(mix), create_ensemble()).fit(frame, np.arange(600) % 2)


def test_single_row_may_change_dtype():
    frame = pd.DataFrame({"age": ["?", *Y[1:].astype(str)], "kind": [None, *"a" * 119]})
    parse = FunctionTransformer(lambda rows: rows.assign(age=pd.to_numeric(rows.age, errors="coerce")))
    model = make_pipeline(parse, create_ensemble(make_column_transformer((SimpleImputer(), ["age"]))))
    assert model.fit(frame, Y)[-1].n_features_in_ == 2


@pytest.mark.parametrize("kind", [str, object])
def test_text_array_from_one_malformed_cell_is_rejected(kind):
    with pytest.raises(InvalidInput, match="column 0 is text"):
        create_ensemble(OneHotEncoder(sparse_output=False)).fit(pd.read_csv(create_csv("?")).to_numpy(kind), Y)
