"""Random problems from eleven fields. Each family maps a generator to the keys of a problem file.

The forms follow the literature named beside them. All the numbers are drawn here.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

Keys = dict[str, Any]


def spread(rng: Generator, low: float, high: float, size: Any = None) -> Any:
    """Uniform on a logarithmic scale."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def count(rng: Generator, low: int, high: int) -> int:
    return round(spread(rng, low, high))


def series(rng: Generator, horizon: float, low: float, high: float) -> Any:
    """A constant, a few steps, or a broken line."""
    kind, knots = rng.choice(["constant", "step", "linear"]), rng.integers(3, 7)
    values = rng.uniform(low, high, knots)
    if kind == "constant":
        return float(values[0])
    times = horizon * (np.arange(knots) + rng.uniform(-0.3, 0.3, knots)).clip(0) / knots
    return {"t": times, "values": values, "interp": str(kind)}


def distances(rng: Generator, n: int) -> np.ndarray:
    places = rng.random((n, 2))
    return np.linalg.norm(places[:, None] - places[None], axis=2)


def roads(rng: Generator) -> Keys:
    """Traffic to one destination, dearer on crowded roads (Guéant 2015)."""
    d, horizon = count(rng, 10, 60), spread(rng, 5, 40)
    far = distances(rng, d) * d**0.5
    linked = far <= np.sort(far, axis=1)[:, 2:3]
    for k in range(1, d):
        linked[k, far[k, :k].argmin()] = True
    return {
        "states": d,
        "T": horizon,
        "M": spread(rng, 2, 8),
        "edges": "length[i, j] > 0",
        "f": "Sum(length[i, j] * a[j]**power, j) * (1 + jam[i] * m[i])"
        " + (i != 0) * (hurry + crowd * m[i])",
        "g": "late * (i != 0)",
        "initial": rng.dirichlet(np.ones(d)),
        "parameters": {
            "length": (linked | linked.T) * (far + 0.3 * (far > 0)),
            "power": float(rng.choice([2, 2, 3])),
            "jam": spread(rng, 1, 10, d),
            "hurry": series(rng, horizon, 0.2, 1),
            "crowd": spread(rng, 1, 8),
            "late": spread(rng, 2, 12),
        },
    }


def epidemic(rng: Generator) -> Keys:
    """SIR or SEIR in groups that mix, with distancing and vaccination (Hethcote 2000)."""
    n, horizon, latent = count(rng, 2, 14), spread(rng, 60, 200), rng.random() < 0.5
    size, sick = rng.dirichlet(np.full(n, 4.0)), spread(rng, 1e-4, 3e-2, n)
    mix = np.exp(-spread(rng, 2, 8) * distances(rng, n))
    jab = rng.choice(["dose * v[k]", "100 * dose * v[k]**2"])
    rates = {
        f"S[k] -> {'E' if latent else 'I'}[k]": (
            "(1 - u[k]) * season * beta[k] * Sum(mix[k, l] * m[I[l]] / size[l], l)"
        ),
        "S[k] -> R[k]": "v[k]",
        "I[k] -> R[k]": "gamma",
    }
    return {
        "states": [f"{name}[k]" for name in ("SEIR" if latent else "SIR")],
        "T": horizon,
        "index": {"k": n, "l": "k"},
        "controls": {"u[k]": [0, rng.uniform(0.4, 0.8)], "v[k]": [0, spread(rng, 0.005, 0.03)]},
        "rates": rates | ({"E[k] -> I[k]": rng.uniform(0.2, 0.5)} if latent else {}),
        "f": {"S[k]": f"price * u[k]**2 + {jab}", "I[k]": "harm[k]"},
        "initial": {"S[k]": "size[k] * (1 - sick[k])", "I[k]": "size[k] * sick[k]"},
        "parameters": {
            "gamma": (gamma := rng.uniform(0.1, 0.25)),
            "beta": gamma * rng.uniform(1.5, 3, n),
            "season": series(rng, horizon, 0.7, 1.3),
            "mix": mix / mix.sum(axis=1, keepdims=True),
            "size": size,
            "sick": sick,
            "harm": spread(rng, 0.4, 2.5, n),
            "price": spread(rng, 0.05, 0.5),
            "dose": spread(rng, 0.7, 3),
        },
    }


def queues(rng: Generator) -> Keys:
    """Jobs join the shorter of two queues, or are turned away (Mitzenmacher 2001)."""
    n, horizon = count(rng, 6, 30), spread(rng, 8, 50)
    return {
        "states": ["Q[n]"],
        "T": horizon,
        "index": {"n": n, "l": "n"},
        "controls": {"speed[n]": [0, rng.uniform(2, 4)], "shed": [0, 0.5]},
        "define": {"longer[n]": "Sum(Piecewise((m[Q[l]], l > n), (0, True)), l)"},
        "rates": {
            "Q[n] -> Q[n + 1]": "(1 - shed) * load * (1 - smart + smart * (m[Q[n]] + 2*longer[n]))",
            "Q[n + 1] -> Q[n]": "speed[n + 1]",
        },
        "f": {"Q[n]": "wait * n + energy[n] * speed[n]**power", "all": "loss * (shed + shed**2)"},
        "initial": {"Q[0]": 1},
        "parameters": {
            "load": series(rng, horizon, 0.6, 1.6),
            "smart": rng.uniform(0.3, 1),
            "wait": spread(rng, 0.2, 1.5),
            "energy": spread(rng, 0.7, 1.4, n),
            "power": float(rng.choice([2, 3])),
            "loss": spread(rng, 2, 10),
        },
    }


def maintenance(rng: Generator) -> Keys:
    """Machines wear out by stages, and are replaced at a price for each (Derman 1963)."""
    n, horizon = count(rng, 5, 25), spread(rng, 4, 40)
    return {
        "states": ["W[n]", "Shop"],
        "T": horizon,
        "discount": rng.choice([0, 0.05, 0.2]),
        "index": {"n": n},
        "controls": {"replace[n]": [0, spread(rng, 0.5, 3)], "crew": [0.2, 4]},
        "rates": {
            "W[n] -> W[n + 1]": "wear[n] * (1 + strain * m[Shop])",
            "W[n] -> Shop": "replace[n] + fail[n]",
            "Shop -> W[0]": "crew / (1 + 3 * m[Shop])",
        },
        "f": {
            "W[n]": "demand * fault[n] + part * replace[n]",
            "Shop": "demand * 2",
            "all": "wage * crew**2",
        },
        "g": {"W[n]": "part * fault[n]"},
        "initial": {"W[0]": 1},
        "parameters": {
            "wear": n / 5 * spread(rng, 0.5, 2, n),
            "fault": 3 * np.sort(rng.random(n)) ** 2,
            "fail": 0.3 * np.linspace(0, 1, n) ** 3,
            "strain": rng.uniform(0, 3),
            "demand": series(rng, horizon, 0.5, 1.5),
            "part": spread(rng, 0.3, 2),
            "wage": spread(rng, 0.02, 0.2),
        },
    }


def advertising(rng: Generator) -> Keys:
    """A product spreads in segments by advertising and word of mouth (Bass 1969; Sethi 1983)."""
    n, horizon = count(rng, 3, 20), spread(rng, 3, 30)
    talk = rng.exponential(size=(n, n)) + n / 2 * np.eye(n)
    return {
        "states": ["Unaware[k]", "Buyer[k]"],
        "T": horizon,
        "discount": rng.choice([0, 0.1]),
        "index": {"k": n, "l": "k"},
        "controls": {"ads[k]": [0, 3], "campaign": [0, 2]},
        "rates": {
            "Unaware[k] -> Buyer[k]": "reach[k] * ads[k] + 0.2 * campaign"
            " + Sum(talk[k, l] * m[Buyer[l]] / size[l], l)",
            "Buyer[k] -> Unaware[k]": "churn[k] * rival",
        },
        "f": {
            "Unaware[k]": "margin[k] + ads[k]**2 / 2",
            "all": "airtime * campaign**2",
        },
        "g": {"Unaware[k]": "margin[k]"},
        "initial": {"Unaware[k]": "size[k]"},
        "parameters": {
            "size": rng.dirichlet(np.full(n, 3.0)),
            "talk": spread(rng, 0.2, 1.5) * talk / talk.sum(axis=1, keepdims=True),
            "reach": spread(rng, 0.1, 0.6, n),
            "churn": spread(rng, 0.1, 0.8, n),
            "rival": series(rng, horizon, 0.5, 2),
            "margin": spread(rng, 0.5, 3, n),
            "airtime": spread(rng, 0.05, 0.5),
        },
    }


def charging(rng: Generator) -> Keys:
    """Cars charge on a grid whose cost is the square of its load (Ma, Callaway, Hiskens 2013)."""
    n = count(rng, 5, 24)
    return {
        "states": ["Parked[n]", "Plugged[n]"],
        "T": 24,
        "index": {"n": n},
        "controls": {"plug[n]": [0, 2], "unplug[n]": [0, 2]},
        "define": {"load": "base + fleet * Sum(m[Plugged[n]], n)"},
        "rates": {
            "Parked[n] -> Plugged[n]": "plug[n]",
            "Plugged[n] -> Parked[n]": "unplug[n]",
            "Plugged[n] -> Plugged[n + 1]": "fill[n]",
            "Parked[n] -> Parked[n - 1]": "drain",
        },
        "f": {
            "Parked[n]": "worry[n] + bother * plug[n]**2",
            "Plugged[n]": "worry[n] + bother * unplug[n]**2",
            "all": "load**2",
        },
        "g": {"Parked[n]": "5 * worry[n]", "Plugged[n]": "5 * worry[n]"},
        "initial": {"Parked[n]": "start[n]"},
        "parameters": {
            "base": series(rng, 24, 0.2, 1.2),
            "fleet": spread(rng, 1, 3),
            "fill": n / 5 * np.linspace(1.3, 0.5, n),
            "drain": n / spread(rng, 15, 60),
            "worry": spread(rng, 1, 4) * np.linspace(1, 0, n) ** 2,
            "bother": spread(rng, 0.1, 1),
            "start": rng.dirichlet(np.full(n, 2.0)),
        },
    }


def labour(rng: Generator) -> Keys:
    """Workers change sectors at an entropic cost, and wages fall in a crowd (Artuç et al. 2010)."""
    d, horizon = count(rng, 5, 40), spread(rng, 1, 20)
    return {
        "states": d,
        "T": horizon,
        "M": 10,
        "discount": rng.choice([0, 0.05]),
        "f": "noise * Sum(a[j] * log(a[j] / habit[i, j]) - a[j] + habit[i, j], j)"
        " + 3 - (skill[i] + boom * exposure[i]) / sqrt(0.5 + d * m[i])",
        "g": 0,
        "initial": rng.dirichlet(np.full(d, 2.0)),
        "parameters": {
            "habit": spread(rng, 0.3, 3) / d * np.exp(1 - 3 * distances(rng, d)),
            "noise": spread(rng, 0.3, 1.5),
            "skill": spread(rng, 0.7, 2, d),
            "exposure": rng.uniform(-0.5, 0.5, d),
            "boom": series(rng, horizon, -1, 1),
        },
    }


def invasion(rng: Generator) -> Keys:
    """A pest spreads among patches, which are cleared and replanted (Levins 1969)."""
    n, horizon = count(rng, 2, 16), spread(rng, 5, 40)
    seeds = np.exp(-4 * distances(rng, n))
    clearing = rng.choice(["cull[k]", "cull[k]**2", "(exp(cull[k]) - 1)"])
    return {
        "states": ["Native[k]", "Pest[k]", "Bare[k]"],
        "T": horizon,
        "discount": rng.choice([0, 0.05]),
        "index": {"k": n, "l": "k"},
        "controls": {"cull[k]": [0, 1.5], "plant[k]": [0, 2]},
        "define": {"rain[k]": "weather * Sum(seeds[k, l] * m[Pest[l]] / area[l], l)"},
        "rates": {
            "Native[k] -> Pest[k]": "0.4 * rain[k]",
            "Bare[k] -> Pest[k]": "rain[k]",
            "Pest[k] -> Bare[k]": "0.1 + cull[k]",
            "Bare[k] -> Native[k]": "0.2 + plant[k]",
            "Native[k] -> Bare[k]": "fire[k]",
        },
        "f": {"Pest[k]": f"worth[k] + wage[k] * {clearing}", "Bare[k]": "0.3 + plant[k]**2"},
        "initial": {"Native[k]": "area[k] * (1 - found[k])", "Pest[k]": "area[k] * found[k]"},
        "parameters": {
            "area": rng.dirichlet(np.full(n, 4.0)),
            "seeds": spread(rng, 0.5, 2) * seeds / seeds.sum(axis=1, keepdims=True),
            "weather": series(rng, horizon, 0.6, 1.4),
            "fire": spread(rng, 0.02, 0.15, n),
            "worth": spread(rng, 0.5, 2, n),
            "wage": spread(rng, 0.5, 3, n),
            "found": spread(rng, 0.005, 0.3, n),
        },
    }


def wireless(rng: Generator) -> Keys:
    """Stations back off after collisions on a shared channel (Bianchi 2000). Its rates are fast."""
    n, horizon = count(rng, 4, 12), spread(rng, 1, 6)
    return {
        "states": ["Idle", "Waiting[n]", "Sending[n]"],
        "T": horizon,
        "index": {"n": n},
        "controls": {"attempt[n]": [0.1, 20]},
        "define": {"clear": "exp(-stations * Sum(m[Sending[n]], n))"},
        "rates": {
            "Idle -> Waiting[0]": "traffic",
            "Waiting[n] -> Sending[n]": "attempt[n]",
            "Sending[n] -> Idle": "air * clear",
            "Sending[n] -> Waiting[n + 1]": "air * (1 - clear)",
            f"Sending[{n - 1}] -> Idle": "air * (1 - clear)",
        },
        "f": {
            "Waiting[n]": "urgency[n] + battery * attempt[n]**2",
            "Sending[n]": "urgency[n]",
            f"Sending[{n - 1}]": "drop * air * (1 - clear)",
        },
        "initial": {"Idle": 1},
        "parameters": {
            "traffic": series(rng, horizon, 1, 5),
            "air": spread(rng, 10, 40),
            "stations": spread(rng, 2, 8),
            "urgency": np.sort(spread(rng, 1, 3, n)),
            "battery": spread(rng, 0.005, 0.05),
            "drop": spread(rng, 0.5, 3),
        },
    }


def crowd(rng: Generator) -> Keys:
    """A crowd on a grid drifts, and follows a moving attraction (Achdou and Laurière 2020)."""
    rows, columns, horizon = count(rng, 3, 8), count(rng, 4, 10), spread(rng, 0.5, 5)
    d = rows * columns
    y, x = np.divmod(np.arange(d), columns)
    away = [np.hypot(x - x[k], y - y[k]) / max(rows, columns) for k in rng.integers(d, size=3)]
    return {
        "states": d,
        "T": horizon,
        "M": 30,
        "edges": "Abs(x[i] - x[j]) + Abs(y[i] - y[j]) == 1",
        "rates": "wander + a[j]",
        "f": "Sum(ground[j] * a[j]**2, j) / 2 + aversion * m[i]"
        " + (1 - t / T) * first[i] + t / T * second[i]",
        "g": "exit[i]",
        "initial": rng.dirichlet(np.full(d, 0.5)),
        "parameters": {
            "x": x,
            "y": y,
            "ground": spread(rng, 0.5, 2, d) * spread(rng, 0.03, 0.3),
            "wander": rng.choice([0, 0.3, 1]),
            "aversion": spread(rng, 1, 10),
            "first": 2 * away[0],
            "second": 2 * away[1],
            "exit": rng.uniform(0, 3) * away[2],
        },
    }


def wards(rng: Generator) -> Keys:
    """Patients wait for wards whose overflow is dear past a number of beds (Helm et al. 2011)."""
    n, horizon = count(rng, 2, 10), spread(rng, 5, 30)
    return {
        "states": ["Home", "Waiting[k]", "Ward[k]"],
        "T": horizon,
        "index": {"k": n},
        "controls": {"admit[k]": [0, 3], "hurry[k]": [0, 1]},
        "define": {"occupied": "Sum(m[Ward[k]], k)"},
        "rates": {
            "Home -> Waiting[k]": "season * referrals[k]",
            "Waiting[k] -> Ward[k]": "admit[k]",
            "Ward[k] -> Home": "recovery[k] + hurry[k]",
        },
        "f": {
            "Waiting[k]": "harm[k] + staff * admit[k]**2",
            "Ward[k]": "0.2 + risk * hurry[k]**2",
            "all": "overflow * Max(occupied - beds, 0)",
        },
        "g": {"Waiting[k]": "harm[k]"},
        "initial": {"Home": 0.8, "Waiting[k]": 0.1 / n, "Ward[k]": 0.1 / n},
        "parameters": {
            "season": series(rng, horizon, 0.6, 1.6),
            "referrals": spread(rng, 0.1, 0.3) * rng.dirichlet(np.full(n, 3.0)),
            "recovery": spread(rng, 0.2, 0.8, n),
            "harm": spread(rng, 0.7, 3, n),
            "staff": spread(rng, 0.1, 1),
            "risk": spread(rng, 2, 8),
            "overflow": spread(rng, 3, 12),
            "beds": rng.uniform(0.1, 0.2),
        },
    }


FAMILIES = (
    roads,
    epidemic,
    queues,
    maintenance,
    advertising,
    charging,
    labour,
    invasion,
    wireless,
    crowd,
    wards,
)
