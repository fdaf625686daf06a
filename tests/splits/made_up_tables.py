"""Tables with and without ids and dates that flatter random folds. Their names say nothing."""

import numpy as np
import pandas as pd


def patients(seed=0, count=40, visits=20, label="P{:03}".format):
    """The columns tell who it is, and nothing of the target."""
    random = np.random.default_rng(seed)
    who = random.permutation(np.repeat(np.arange(count), visits))
    traits = random.normal(size=(count, 4))[who] + random.normal(0, 0.15, (len(who), 4))
    y = random.normal(0, 10, count)[who] + random.normal(0, 2, len(who))
    return pd.DataFrame(traits, columns=list("abcd")).assign(k=list(map(label, who)), y=y)


def stores(seed=0, count=100, rows=1200, label="S{}".format):
    """Only the label tells the level of the target."""
    random = np.random.default_rng(seed)
    which, x = random.integers(count, size=rows), random.normal(size=rows)
    y = random.normal(0, 10, count)[which] + x + random.normal(size=rows)
    return pd.DataFrame({"k": list(map(label, which)), "x": x, "y": y})


def dated(effect, seed=0, rows=900, start="2020-01-01", scattered_over=None):
    """A row a day, or rows on random days. `effect` takes the generator and the day numbers."""
    random = np.random.default_rng(seed)
    days = random.integers(scattered_over, size=rows) if scattered_over else np.arange(rows)
    x = random.normal(size=rows)
    y = effect(random, days) + x + random.normal(size=rows)
    return pd.DataFrame({"k": pd.Timestamp(start) + pd.to_timedelta(days, "D"), "x": x, "y": y})


def walk(random, days):
    return random.normal(size=days.max() + 1).cumsum()[days]


def panel(seed=0, step=1.0, count=20, weeks=60, label="S{}".format):
    """Each store has a level of its own, which wanders by `step` a week."""
    random = np.random.default_rng(seed)
    levels = random.normal(0, 20, (count, 1)) + random.normal(0, step, (count, weeks)).cumsum(1)
    store, week = np.divmod(np.arange(count * weeks), weeks)
    x = random.normal(size=len(week))
    when = pd.Timestamp("2021-01-01") + pd.to_timedelta(7 * week, "D")
    y = levels.ravel() + x + random.normal(size=len(x))
    return pd.DataFrame({"s": list(map(label, store)), "k": when, "x": x, "y": y})


def requests(seed=0, rows=32_769):
    """Nine integer codes. A row links a resource to a role, whose manager gives its department."""
    random = np.random.default_rng(seed)

    def zipf(count, size, power=1.0):
        weights = np.arange(2.0, count + 2) ** -power
        return random.choice(count, size, p=weights / weights.sum())

    n_managers, n_roles = rows // 7, rows // 3
    rollup = zipf(177, 449, 1.3)
    department = zipf(449, n_managers, 0.8)
    manager, title = zipf(n_managers, n_roles, 0.4), zipf(343, n_roles, 1.2)
    description = np.where(random.random(n_roles) < 0.5, title, zipf(2358, n_roles, 0.7))
    role = zipf(n_roles, rows, 0.3)
    manager, title, description = manager[role], title[role], description[role]
    department = department[manager]
    local = (department * 37 + zipf(12, rows)) % (rows // 3)
    levels = {
        "RESOURCE": np.where(random.random(rows) < 0.3, local, zipf(rows // 3, rows, 0.9)),
        "MGR_ID": manager,
        "ROLE_ROLLUP_1": zipf(128, 177, 0.5)[rollup[department]],
        "ROLE_ROLLUP_2": rollup[department],
        "ROLE_DEPTNAME": department,
        "ROLE_TITLE": title,
        "ROLE_FAMILY_DESC": description,
        "ROLE_FAMILY": zipf(67, 343, 0.5)[title],
        "ROLE_CODE": title,
    }
    scales = 1.0, 1.8, 0.2, 0.3, 0.6, 0.5, 0.7, 0.2, 0.0
    effects = [random.normal(0, scale, max(rows, 2358)) for scale in scales]
    logit = sum(effect[codes] for effect, codes in zip(effects, levels.values(), strict=True))
    y = logit + random.logistic(size=rows)
    frame = pd.DataFrame({k: 1000 + random.permutation(99_000)[v] for k, v in levels.items()})
    return frame.assign(y=(y > np.quantile(y, 0.06)).astype(int)).drop_duplicates(list(levels))


def word(number):
    return "".join("bcdfghjklm"[int(digit)] + "a" for digit in str(number))


def classes(frame, count=2):
    return frame.assign(y=pd.qcut(frame.y, count, labels=list("pqrs"[:count])).astype(str))


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def measured(seed=0, rows=1500):
    random = np.random.default_rng(seed)
    k, x = random.integers(18, 80, rows), random.normal(size=rows)
    return pd.DataFrame({"k": k, "x": x, "y": 5 * np.sin(k / 5) + x + random.normal(size=rows)})


def readings(seed=0, rows=900):
    """A whole number that is mostly round, and whose effect follows no smooth curve."""
    random = np.random.default_rng(seed)
    exact = random.integers(60, 260, rows)
    k = np.where(random.random(rows) < 0.8, exact // 5 * 5, exact)
    x = random.normal(size=rows)
    return pd.DataFrame({"k": k, "x": x, "y": random.normal(0, 3, 260)[k] + x})


def coarse(seed=0, rows=800):
    """So few combinations that rows repeat by chance."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(5, size=(rows, 4)), columns=list("abcd"))
    return frame.assign(y=(frame.a + random.normal(0, 2, rows) > 3).astype(int))


def noise(seed=0, rows=600, decimals=1):
    """No two rows are alike, and nothing tells of the target."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 6)).round(decimals), columns=list("abcdef"))
    return frame.assign(y=(random.random(rows) < 0.25).astype(int))


def recurring(seed=0, decimals=1):
    """Most rows come once, and a few again and again."""
    frame, random = noise(seed, 900, decimals), np.random.default_rng(seed + 1)
    counts = 1 + random.poisson(random.gamma(0.15, 2, len(frame))).clip(max=9)
    return shuffled(frame.loc[frame.index.repeat(counts)])


def oversampled(frame):
    rare = frame[frame.y == 1]
    more = rare.sample(len(frame) - 2 * len(rare), replace=True, random_state=0)
    return shuffled(pd.concat([frame, more]))


COPIED = {
    "pasted twice": lambda: shuffled(pd.concat([noise()] * 2)),
    "a short file pasted four times": lambda: pd.concat([noise(rows=60)] * 4),
    "natural repeats pasted twice": lambda: shuffled(pd.concat([recurring()] * 2)),
    "partly appended": lambda: pd.concat([recurring(), recurring()[:200]]),
    "partly appended and shuffled": lambda: shuffled(pd.concat([noise(), noise()[:150]])),
    "resampled": lambda: noise().sample(frac=1, replace=True, random_state=0),
    "oversampled": lambda: oversampled(noise()),
    "a rare class oversampled": lambda: oversampled(noise().assign(y=lambda f: f.index % 20 == 0)),
    "repeats of exact measurements": lambda: recurring(decimals=6),
    "one patient's": lambda: recurring().assign(patient_id=lambda frame: frame.index),
}
GROUPED = {
    "patients": patients,
    "whole numbers": lambda seed: patients(seed, label=lambda n: 1000 + 7 * n),
    "names": lambda seed: patients(seed, label=word),
    "few and large": lambda seed: patients(seed, 10, 80),
    "pairs": lambda seed: patients(seed, 300, 2),
    "classes": lambda seed: classes(patients(seed)),
    "three classes": lambda seed: classes(patients(seed, label=int), 3),
    "stores": stores,
    "numbered stores": lambda seed: stores(seed, label=int),
    "stores' classes": lambda seed: classes(stores(seed, 50)),
    "a long table": lambda seed: stores(seed, 2000, 12_000),
}
FORWARD = {
    "walk": lambda seed: dated(walk, seed),
    "as text": lambda seed: shuffled(dated(walk, seed)).astype({"k": str}),
    "scattered": lambda seed: dated(walk, seed, scattered_over=700),
    "classes": lambda seed: classes(dated(walk, seed)),
    "a new level": lambda seed: dated(lambda _, days: 6.0 * (days > 600), seed),
    "panel": lambda seed: shuffled(panel(seed)),
    "named series": lambda seed: panel(seed, count=6, weeks=150, label=word),
}
RANDOM = {
    "countries": lambda seed: stores(seed, 60, label=word),
    "countries with a fact": lambda seed: stores(seed, 40, label=word).assign(
        size=lambda frame: frame.k.map(lambda name: sum(map(ord, name)) + ord(name[0]) / 50)
    ),
    "a few codes": lambda seed: stores(seed, 12, label="type_{}".format),
    "a few numbers": lambda seed: stores(seed, 8, label=int),
    "a measurement": measured,
    "bins": lambda seed: measured(seed).assign(k=lambda f: pd.cut(f.k, 25).astype(str)),
    "round readings": readings,
    "readings that are often 0": lambda seed: stores(seed, label=int).assign(
        k=lambda f: f.k * (f.index % 2), y=lambda f: f.y * (f.index % 2)
    ),
    "declared": lambda seed: measured(seed).astype({"k": "category"}),
    "an id of no effect": lambda seed: stores(seed).assign(y=lambda f: f.x + f.y.to_numpy()[::-1]),
    "a date of no effect": lambda seed: dated(lambda _, days: 0, seed),
    "seasons": lambda seed: dated(lambda _, days: 5 * np.sin(days / 58.13), seed),
    "weekends": lambda seed: dated(lambda _, days: 5.0 * (days % 7 > 4), seed),
    "births": lambda seed: dated(
        lambda _, days: 5.0 * (days < 4000), seed, start="1950-01-01", scattered_over=18_000
    ),
    "sorted births": lambda seed: dated(
        lambda _, days: days / 1000, seed, start="1950-01-01", scattered_over=18_000
    ).sort_values("k"),
    "tenure": lambda seed: dated(lambda _, d: 2 * np.log(2100 - d), seed, scattered_over=2000),
    "pasted twice": lambda seed: pd.concat([dated(lambda _, days: 0, seed, 300)] * 2),
}
