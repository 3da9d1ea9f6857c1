import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from support.tiny import contents, stripes, train_tiny

import nmcil
from nmcil.methods import ridge_model
from nmcil.methods.ridge_sums import PENALTIES, VARIANCE_FLOOR, RidgeSums

MLP = {"backbone": "mlp", "width": 32, "epochs": 8, "learning_rate": 0.01}


def blobs(counts, features=12):
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(len(counts)), counts)
    x = random.poisson(random.uniform(1, 6, (len(counts), features))[y]).astype(np.float64)
    return x, y, 1 / np.array(counts)[y]


def in_sklearn(x, y, weights, penalty, scale=None):
    """The same problem: all classes weigh alike, and the features are standardised."""
    variance = np.cov(x.T, aweights=weights, ddof=0).diagonal()
    scale = np.sqrt(variance + VARIANCE_FLOOR * variance.mean()) if scale is None else scale
    model = Ridge(alpha=penalty * weights.sum()).fit(x / scale, np.eye(y.max() + 1)[y], weights)
    return model.coef_ / scale, model.intercept_, scale


def as_tensors(x, y, weights):
    return [torch.from_numpy(each) for each in (x, np.eye(y.max() + 1)[y], weights)]


def summed(x, y, weights, order):
    sums = RidgeSums(x.shape[1], torch.device("cpu"))
    for label in order:
        sums.add(*(each[y == label] for each in as_tensors(x, y, weights)))
        sums = RidgeSums.restored(sums.state())
    return sums


@given(st.lists(st.integers(2, 30), min_size=2, max_size=6), st.randoms())
def test_any_order_of_classes_equals_sklearn_on_all_at_once(counts, random):
    x, y, weights = blobs(counts)
    solution = summed(x, y, weights, random.sample(range(len(counts)), len(counts))).solve()
    assert solution.penalty == summed(x, y, weights, range(len(counts))).solve().penalty
    weight, bias, _ = in_sklearn(x, y, weights, solution.penalty)
    np.testing.assert_allclose(
        x @ solution.weight.numpy().T + solution.bias.numpy(), x @ weight.T + bias, atol=1e-3
    )


@pytest.mark.parametrize("rows", [[0], [10], [18], [1, 2, 5], [13, 14]])
def test_held_out_outputs_are_those_of_a_fit_without_the_sample_and_its_group(rows):
    x, y, weights = blobs([9, 4, 6])
    solution, scale = summed(x, y, weights, range(3)).solve(0.3), in_sklearn(x, y, weights, 0.3)[2]
    outputs = solution.held_out(*as_tensors(x, y, weights), [torch.tensor(rows)] if rows[1:] else [])
    others = ~np.isin(np.arange(len(y)), rows)
    penalty = 0.3 * weights.sum() / weights[others].sum()
    weight, bias, _ = in_sklearn(x[others], y[others], weights[others], penalty, scale)
    np.testing.assert_allclose(outputs[rows], x[rows] @ weight.T + bias, atol=1e-3)


def test_the_chosen_penalty_is_near_the_best_by_leaving_one_out():
    x, y, weights = blobs([15] * 4, features=80)
    sums, tensors = summed(x, y, weights, range(4)), as_tensors(x, y, weights)

    def error(penalty):
        return (sums.solve(penalty).held_out(*tensors) - torch.eye(4)[y]).square().mean()

    errors = [error(penalty) for penalty in PENALTIES.tolist()]
    assert error(None) < 1.1 * min(errors) < 0.7 * max(errors)


@pytest.mark.parametrize(("memory", "most_rows"), [(0, 4096), (500, 4096), (0, 40)])
def test_a_run_that_learnt_class_by_class_equals_sklearn(tmp_path, monkeypatch, memory, most_rows):
    monkeypatch.setattr(ridge_model, "MOST_ROWS", most_rows)
    settings = MLP | {"validation_per_class": 0, "memory": memory, "random_features": 64, "max_spikes": 3}
    train_tiny(tmp_path, stripes([2, 0]), method="ridge", **settings)
    for labels in ([3], [1, 4]):
        run = nmcil.learn(tmp_path, stripes(labels), quiet=True)
    network, data, last = run.network(), stripes(map(int, run.class_names())), run.metrics["tasks"][-1]
    x = network.features(torch.from_numpy(run.input.preprocess(data["x_train"]))).mean(0).detach().double()
    weight, bias, _ = in_sklearn(x.numpy(), np.arange(150) // 30, np.full(150, 1 / 30), last["ridge_penalty"])
    outputs = network.classifier(x.float()).detach() / last["logit_scale"]
    np.testing.assert_allclose(outputs, x.numpy() @ weight.T + bias, atol=2e-3)
    assert (len(network.extractors), last["exemplars"]) == (1, 150 * bool(memory))


def test_more_samples_and_forgetting_are_exact_while_all_samples_are_kept(tmp_path):
    def final(name, *lessons):
        settings = MLP | {"validation_per_class": 0, "memory": 500, "ridge_penalty": 0.1}
        run = train_tiny(tmp_path / name, stripes([0, 1]), method="ridge", **settings)
        for lesson in lessons:
            run = (
                nmcil.forget(run, lesson)
                if isinstance(lesson, str)
                else nmcil.learn(run, lesson, update=True, quiet=True)
            )
        return run.network().classifier.weight / run.metrics["tasks"][-1]["logit_scale"]

    whole = stripes([2])
    first, rest = (
        {k: v[part] if "train" in k else v for k, v in whole.items()} for part in (slice(8), slice(8, None))
    )
    torch.testing.assert_close(
        final("a", stripes([3]), first, "3", rest), final("b", whole), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("method", ["alade", "bdt-smt", "derpp"])
def test_ridge_adds_a_class_to_any_run_and_its_own_method_goes_on(tmp_path, method):
    before = train_tiny(tmp_path, method=method, backward_momentum=0.5, **MLP | {"width": 64}).network()
    run = nmcil.learn(tmp_path, stripes([4]), method="ridge", quiet=True)
    torch.testing.assert_close(run.network().branches.state_dict(), before.branches.state_dict())
    assert run.metrics["last_accuracy"] >= 80
    assert nmcil.learn(run, stripes([5, 6]), epochs=20, quiet=True).metrics["tasks"][-1]["new_accuracy"] >= 75


@pytest.mark.parametrize("method", ["ridge", "icarl", "alade", "joint"])
def test_a_class_without_exemplars_is_asked_for_and_validation_samples_never_stand_in(tmp_path, method):
    train_tiny(tmp_path, method="finetune", **MLP)
    with pytest.raises(nmcil.InputError, match="kept none of 4"):
        nmcil.learn(tmp_path, stripes([4]), method=method, quiet=True)
    run = nmcil.learn(tmp_path, stripes(range(5)), method=method, update=True, quiet=True)
    validation = {sample.tobytes() for part in run.held_out("validation") for sample in part.x}
    assert len(validation) >= 20 and not validation & {sample.tobytes() for sample in run.exemplars()[0].x}


def test_the_threshold_for_known_comes_from_all_classes_without_exemplars_too(tmp_path):
    def threshold(memory):
        train_tiny(tmp_path / str(memory), method="ridge", memory=memory, validation_per_class=0, **MLP)
        return nmcil.learn(tmp_path / str(memory), stripes([4]), quiet=True).metrics["tasks"][-1][
            "known_threshold"
        ]

    assert threshold(0) == pytest.approx(threshold(500))


def test_many_more_samples_of_one_class_do_not_starve_the_others(tmp_path):
    random = np.random.default_rng(0)
    centres = random.normal(0, 0.2, (3, 300))

    def some(counts):
        y = np.repeat(range(3), counts)
        return np.float32(centres[y] + random.normal(0, 1, (len(y), 300))), y

    def wide(net):
        return net.output(net.neurons(net.dense(net.input, 512)))

    settings = {"backbone": wide, "epochs": 1, "learning_rate": 1e-9, "max_spikes": 15, "threshold": 0.2}
    run = train_tiny(tmp_path, some([8, 8, 8]), method="ridge", validation_per_class=0, **settings)
    before = nmcil.evaluate(run, unseen := some([300] * 3))["accuracy"]
    run = nmcil.learn(run, some([60, 0, 0]), update=True, quiet=True)
    assert nmcil.evaluate(run, unseen)["accuracy"] > before > 50


@pytest.mark.parametrize(("asked", "exemplars"), [({"method": "ridge"}, 3 * 22 + 4), ({}, 90 + 5)])
def test_learning_a_few_samples_adds_little_to_the_run_and_can_be_undone(asked, exemplars, tmp_path):
    """Ridge shares out the memory anew. By default they become a prototype, which leaves the old exemplars."""

    def size():
        return sum(map(len, contents(tmp_path).values()))

    settings = MLP | {"random_features": 512, "memory": 90, "epochs": 1}
    run = train_tiny(tmp_path, stripes(range(3), 40, size=40), method="ridge", tasks=1, **settings)
    first, state = size(), run.state()
    for label in range(3, 7):
        run = nmcil.learn(run, stripes([label], 5, size=40), quiet=True, **asked)
    assert size() < 1.5 * first
    for _ in range(3):
        run = nmcil.undo(run)
    kept = {sample.tobytes() for sample in run.exemplars()[0].x}
    assert len(kept) == exemplars and kept <= {x.tobytes() for x in stripes(range(4), 40, size=40)["x_train"]}
    torch.testing.assert_close(nmcil.undo(run).state(), state)


@pytest.mark.parametrize("setting", [{"background_samples": 8}, {"series_channels": ["x"]}])
def test_learn_refuses_a_setting_that_it_would_ignore(tmp_path, setting):
    train_tiny(tmp_path, method="ridge")
    with pytest.raises(nmcil.InputError, match=next(iter(setting))):
        nmcil.learn(tmp_path, stripes([4]), quiet=True, **setting)


def test_many_neurons_that_never_fire_are_solved_as_in_sklearn():
    random = np.random.default_rng(0)
    rates = 0.05 * random.random(512) ** 3 * (random.random(512) > 0.5)
    x, y = (random.random((300, 512)) < rates).astype(np.float64), np.arange(300) % 3
    sums, targets = RidgeSums(512, torch.device("cpu")), np.eye(3)[y]
    sums.add(torch.tensor(x), torch.tensor(targets), torch.ones(300).double())
    scaled = x / np.sqrt(x.var(0) + VARIANCE_FLOOR * x.var(0).mean())
    expected = Ridge(alpha=0.1 * 300).fit(scaled, targets).predict(scaled)
    np.testing.assert_allclose(sums.solve(0.1).outputs(torch.tensor(x)), expected, atol=1e-4)
