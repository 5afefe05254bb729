import json
from dataclasses import asdict, dataclass, replace

import hand_models
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.batches import obey_interrupt, on_threads
from mfcp_compiler.verify.measurement import verify, verify_against
from mfcp_compiler.verify.verdict import Evidence, Verdict

CHARGE = np.array([4.0, 1.0])
ESCAPE = hand_models.quadratic(2, crowd=0.0, terminal=lambda m: jnp.asarray(CHARGE))
OPINIONS = hand_models.two_opinions()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Escape:
    """The exact V of ESCAPE, times `factor`. With `vigour` 0, the exact cost of doing nothing."""

    factor: float = 1.0
    vigour: float = 1.0

    def value(self, t, m):
        return self.factor * (1 + m[0] * 3 / (1 + 1.5 * jnp.minimum(self.vigour, 1) * (1 - t)))

    def control(self, t, m):
        return jnp.array([[0.0, 1.0], [0.0, 0.0]]) * self.vigour * 3 / (1 + 1.5 * (1 - t))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Undecided:
    """Doing nothing, which is a stationary point where the opinions are evenly split."""

    def value(self, t, m):
        return OPINIONS.terminal_cost(m)

    def control(self, t, m):
        return jnp.zeros((2, 2))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Flawed(Escape):
    """Too high by a half, but only around one small mass."""

    def value(self, t, m):
        flaw = jnp.exp(-((jnp.log10(m[0] + 1e-300) + 7) ** 2))
        return Escape().value(t, m) * (1 + flaw / 2)


def table():
    t, first = np.random.default_rng(0).random((2, 48))
    return t, np.stack([first, 1 - first], 1), 1 + first * 3 / (1 + 1.5 * (1 - t))


def judged(*costs):
    """The first point is the initial one."""
    t = np.linspace(0, 1, len(costs[0]))
    evidence = Evidence(ESCAPE, t, np.column_stack([1 - t, t]), *costs, np.ones(len(t)), len(t))
    return evidence.verdict(1e-2, "table")


def test_the_measures_are_as_defined():
    values = np.array([1.0, -2.0, 4.0])
    claimed, paid = values + np.array([0.2, 0.0, -0.8]), values + np.array([0.0, 0.06, 0.12])
    verdict = judged(claimed, paid, values, values + 1)
    assert verdict.value_error == pytest.approx(np.sqrt((0.1**2 + 0.2**2) / 3))
    assert verdict.worst_error == pytest.approx(0.2)
    assert verdict.regret == pytest.approx(0.02)
    assert verdict.regret_share == pytest.approx(0.06)
    assert (verdict.initial_error, verdict.scale) == pytest.approx((0.1, 2))
    assert (verdict.worst_point["t"], verdict.worst_point["m"]) == (1, [0, 1])
    assert "at t = 1, m = (0=0, 1=1)" in str(verdict)


@pytest.mark.parametrize(
    ("point", "error", "failures"),
    [
        (0, 0.005, []),
        (0, 0.02, ["the error at `initial` is over 0.01"]),
        (7, 0.02, []),
        (7, 0.15, ["the worst error is over 0.1"]),
    ],
)
def test_one_point_can_fail_a_run_whose_mean_error_is_small(point, error, failures):
    values = np.ones(400)
    verdict = judged(values + error * (np.arange(400) == point), values, values, values + 1)
    assert (verdict.failures, verdict.accepted) == (failures, not failures)


@pytest.mark.parametrize("constant", [0, 1e2, 1e4])
def test_no_constant_in_the_cost_hides_a_useless_feedback(constant):
    values = np.array([1.0, 2.0, 4.0]) + constant * np.array([1, 0.5, 0.1])
    saving = np.array([3.0, 1.0, 2.0])
    verdict = judged(values, values + saving * [0.2, 0.6, 0.9], values, values + saving)
    assert verdict.regret_share == pytest.approx(0.5)
    assert not verdict.accepted


def test_values_that_are_mostly_zero_can_be_measured():
    values = np.array([0.0, 1e-13, 2.0])
    verdict = judged(values + 0.01, values, values, values)
    assert verdict.value_error == pytest.approx(0.005)
    assert verdict.regret_share is None


def test_the_true_value_is_found_exact_both_ways():
    for verdict in (
        verify(ESCAPE, Escape(), seconds=6),
        verify_against(ESCAPE, Escape(), *table()),
    ):
        assert verdict.accepted
        assert verdict.worst_error < 1e-7
        assert abs(verdict.regret) < 1e-8


@pytest.mark.parametrize(
    "phi", [Escape(factor=1.0001), Escape(factor=0.9), Escape(vigour=1.05), Escape(vigour=2.0)]
)
def test_samples_tell_what_a_table_tells(phi):
    sampled, true = verify(ESCAPE, phi, seconds=12), verify_against(ESCAPE, phi, *table())
    assert sampled.value_error == pytest.approx(
        true.value_error, rel=0.3, abs=1e-5 + true.regret / 100
    )
    assert sampled.regret == pytest.approx(true.regret, rel=0.5, abs=1e-8)
    assert sampled.accepted == true.accepted


def test_the_exact_cost_of_a_poor_policy_is_rejected_even_in_haste():
    verdict = verify(ESCAPE, Escape(vigour=0.0), seconds=0)
    assert not verdict.accepted
    assert verdict.value_error > 0.1
    assert verdict.regret_share == pytest.approx(1, abs=1e-4)


def test_a_flaw_at_a_trace_of_mass_is_climbed_to_and_leaves_the_mean_alone():
    verdict = verify(ESCAPE, Flawed(), seconds=9)
    assert verdict.failures == ["the worst error is over 0.1"]
    assert verdict.value_error < 1e-3
    assert 1e-8 < verdict.worst_point["m"][0] < 1e-6


def test_the_verdict_shows_its_progress_and_an_interrupt_ends_its_threads():
    shares = []
    verify(ESCAPE, Escape(), seconds=7, on_progress=shares.append)
    assert shares == sorted(shares)
    assert len(set(shares)) > 8
    assert shares[-1] == 1

    def work(interrupts):
        while not interrupts:
            obey_interrupt()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(on_threads(work, [True, False, False]))


def test_a_stationary_point_does_not_pass_for_the_optimum():
    even = replace(OPINIONS, initial=np.full(2, 0.5), domain=lambda m: m[0] == m[1])
    assert verify(even, Undecided(), seconds=7).worst_error >= 1


@pytest.mark.parametrize("phi", [Escape(factor=np.nan), Escape(vigour=np.nan)])
def test_what_is_not_finite_is_never_accepted(phi):
    for verdict in (verify(ESCAPE, phi, seconds=0), verify_against(ESCAPE, phi, *table())):
        assert not verdict.accepted
        assert "not finite" in str(verdict)
        assert Verdict(**json.loads(json.dumps(asdict(verdict), allow_nan=False))) == verdict


def test_a_verdict_repeats_and_says_that_it_is_no_proof():
    one, again, other = (verify(ESCAPE, Escape(vigour=0.9), seconds=0, seed=k) for k in (0, 0, 1))
    assert one == again != other
    assert "samples, and no proof" in str(one)


def test_a_table_needs_finite_values():
    t, m, values = table()
    with pytest.raises(ProblemError, match="finite V"):
        verify_against(ESCAPE, Escape(), t, m, values * np.nan)
