"""Ways in which Shapley tools have misread tree models."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor
from tree_zoo import Case, cat, fitted, lgb, make_table, skl, xgb

from kinshap.trees.loaders import Unrepresentable

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*eval_set")

ONE_STEP = {"n_estimators": 1, "learning_rate": 1}


def predictions(model, X, rows=None, raw=False):
    """The loaded trees' predictions, once they are seen to equal the model's own."""
    case = Case(model, X)
    rows = (
        case.table.matrix if rows is None else np.array(rows, dtype=float).reshape(-1, X.shape[1])
    )
    ours = case.load(raw).predict(rows)
    np.testing.assert_allclose(ours, case.predict(rows, raw), 1e-5, 1e-5)
    return ours[:, 0]


def repeated(values, targets):
    return np.repeat(values, 30).astype(float)[:, None], np.repeat(targets, 30).astype(float)


def test_ties_go_right_in_xgboost():
    X = np.array([[0.0], [1.0]])
    model = xgb(**ONE_STEP, reg_lambda=0).fit(X, [0, 10])
    threshold = model.get_booster().trees_to_dataframe().Split[0]
    np.testing.assert_allclose(predictions(model, X, [threshold, threshold - 1e-6]), [10, 0])


def test_lightgbm_compares_in_double_precision():
    X, y = repeated([1.0, 1.0 + 1e-9], [0, 10])
    model = lgb(**ONE_STEP).fit(X, y)
    edge = model.booster_.trees_to_dataframe().threshold[0]
    rows = [np.nextafter(edge, 0), edge, np.nextafter(edge, 2)]
    np.testing.assert_allclose(predictions(model, X, rows), [0, 0, 10], atol=1e-6)


@pytest.mark.parametrize(
    "make", [xgb, lgb, DecisionTreeRegressor, lambda: skl("HistGradientBoostingRegressor")]
)
def test_a_gap_goes_with_the_value_that_shares_its_target(make):
    X, y = repeated([1, np.nan, 100], [0, 1, 1])
    low, gap, high = predictions(make().fit(X, y), X, [1, np.nan, 100])
    assert gap == pytest.approx(high) and gap > low


def test_lightgbm_without_gaps_in_training_reads_one_as_zero():
    X, y = repeated([-5, 0, 5], [1, 7, 3])
    low, gap, zero, high = predictions(lgb().fit(X, y), X, [-5, np.nan, 0, 5])
    assert gap == zero > high > low


def test_zero_as_missing():
    X, y = repeated([-2, -1, 0, 1, 2], [0, 0, 9, 0, 0])
    model = lgb(zero_as_missing=True).fit(X, y)
    zero, gap, tiny, small = predictions(model, X, [0, np.nan, 1e-36, 1e-30])
    assert zero == gap == tiny > small


def test_a_gap_is_not_category_zero():
    X, y = repeated([0, 1, 2], [9, 0, 0])
    model = lgb(max_cat_to_onehot=4).fit(X, y, categorical_feature=[0])
    zero, truncated, gap, other, unseen = predictions(model, X, [0, -0.5, np.nan, 1, 77])
    assert zero == truncated > gap == other == unseen


@pytest.mark.parametrize(
    "make",
    [lambda: xgb(enable_categorical=True), lgb, lambda: skl("HistGradientBoostingRegressor")],
)
def test_a_category_after_a_number_gets_the_splits(make):
    codes = np.arange(240) % 6
    X = pd.DataFrame({"number": np.ones(240), "kind": pd.Categorical(codes)})
    model = make().fit(X, codes % 2.0)
    scores, trees = predictions(model, X), Case(model, X).load().ensemble
    assert scores[codes % 2 == 1].min() > scores[codes % 2 == 0].max()
    assert set(trees.feature[trees.left >= 0]) == {1}


def test_base_scores_for_each_output():
    X, score = make_table("plain")
    case = Case(xgb(base_score=[3.0, -4.0]).fit(X, np.column_stack([score, score])), X)
    np.testing.assert_array_equal(case.load().ensemble.offset, [3, -4])


def test_a_log_link_has_the_log_of_the_base_score_as_its_offset():
    X, score = make_table("plain")
    case = Case(xgb(objective="reg:tweedie", base_score=2.0).fit(X, np.exp(score)), X)
    assert case.load(raw=True).ensemble.offset == pytest.approx([np.log(2)])
    assert case.load(raw=True).is_plain_sum and not case.load().is_plain_sum


def count_trees(model, X):
    predictions(model, X)
    return len(Case(model, X).load().ensemble.roots)


def test_early_stopping_keeps_the_trees_that_the_object_predicts_with():
    X, score = make_table("plain")
    noisy = score + np.random.default_rng(0).normal(size=len(X))
    train, held_out = (X[:200], noisy[:200]), [(X[200:], noisy[200:])]
    model = xgb(n_estimators=99, early_stopping_rounds=4)
    model.fit(*train, eval_set=held_out, verbose=False)
    assert count_trees(model, X) == model.best_iteration + 1
    assert count_trees(model.get_booster(), X) == model.best_iteration + 5
    model = lgb(n_estimators=99, early_stopping_round=4).fit(*train, eval_set=held_out)
    assert count_trees(model, X) == model.best_iteration_ < 99
    model = cat(iterations=99, learning_rate=0.7, early_stopping_rounds=4)
    assert count_trees(model.fit(*train, eval_set=held_out), X) == model.tree_count_ < 99
    model = skl("GradientBoostingRegressor", n_estimators=99, n_iter_no_change=2).fit(*train)
    assert count_trees(model, X) == model.n_estimators_ < 99


def test_linear_leaves_are_refused():
    X, _ = make_table("plain")
    with pytest.raises(Unrepresentable, match="linear models in its leaves"):
        Case(lgb(linear_tree=True).fit(X, 3 * X[:, 0]), X).load()


def test_catboost_scale_and_bias():
    X, score = make_table("plain")
    model = cat().fit(X, score)
    before = Case(model, X).load().ensemble
    model.set_scale_and_bias(0.5, 3.0)
    after = Case(model, X).load().ensemble
    np.testing.assert_allclose(after.values, before.values / 2)
    assert after.offset == [3.0]


def test_empty_leaves_have_no_cover():
    case = fitted("cat")
    trees = case.load().ensemble
    assert (trees.cover == 0).any() and np.all(trees.cover[trees.roots] == len(case.X))


@pytest.mark.parametrize("make", [lgb, xgb, DecisionTreeRegressor])
def test_a_constant_target(make):
    X, _ = make_table("plain")
    np.testing.assert_allclose(predictions(make().fit(X, np.full(len(X), 4.0)), X), 4)


def test_a_tree_of_depth_100():
    X, y = np.eye(101)[:, :100], np.append(1.5 ** np.arange(100.0, 0, -1), 0)
    model = DecisionTreeRegressor().fit(X, y)
    assert model.get_depth() == 100
    np.testing.assert_allclose(predictions(model, X), y)


def test_a_tree_with_more_nodes_and_edges_than_16_bits_count():
    X = np.arange(70_000.0)[:, None]
    y = X[:, 0] ** 1.1
    np.testing.assert_allclose(predictions(DecisionTreeRegressor().fit(X, y), X), y)


def test_cover_is_the_hessian_sum_in_xgboost_and_counts_weights_in_scikit_learn():
    X, score = make_table("plain")
    model = xgb("XGBClassifier", base_score=0.5).fit(X, score > 0)
    assert Case(model, X).load().ensemble.cover[0] == len(X) / 4
    model = DecisionTreeRegressor().fit(X, score, sample_weight=np.full(len(X), 2))
    assert Case(model, X).load().ensemble.cover[0] == 2 * len(X)


def test_an_absent_entry_is_a_gap_in_xgboost_and_zero_in_lightgbm():
    X, y = repeated([-1, 0, 1], [0, 9, 1])
    for make, same in ((xgb, False), (lgb, True)):
        model = make().fit(sparse.csr_matrix(X), y)
        absent, zero = (predictions(model, table, [0]) for table in (sparse.csr_matrix(X), X))
        assert (absent == zero) == same
