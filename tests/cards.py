"""A datacard with every kind of line, and its likelihood written out one number at a time."""

import math

import hist
import numpy as np
import uproot

NOMINAL = {  # contents, and the effective events in each bin
    "sig": ([1.0, 6.0, 9.0, 2.0, 0.3], [40, 200, 300, 50, 3]),
    "top": ([60.0, 35.0, 14.0, 3.0, 1.2], [900, 400, 90, 4, 2]),
    "fake": ([25.0, 9.0, 4.0, 1.5, 0.4], [100, 50, 20, 3, 0.5]),
}
TILTS = {"jes": (-0.09, 0.05, 0.95, 1.08), "res": (0.06, -0.11, 1.02, 0.99)}  # down and up; then their sums
DATA = {"sr": [96, 47, 33, 4, 0], "cr": [212], "far": [3]}
CARD = """\
imax 3 bins
jmax *
kmax *
------------
shapes * sr shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC
shapes sig sr shapes.root $CHANNEL/sig$MASS $CHANNEL/sig$MASS_$SYSTEMATIC
shapes * * FAKE
bin          sr  cr   far
observation  -1  212  3
bin      sr    sr     sr    cr   cr    far
process  sig   top    fake  top  fake  rare
process  0     1      2     1    2     3
rate     18.3  113.2  -1    180  20    1.5
lumi  lnN     1.03       1.03  -     1.03     -    1.03  the luminosity
btag  lnN     0.9/1.04   -     -     1.1/0.8  -    -
loose lnU     -          -     1.2   -        1.2  -
side  gmN 3   -          -     -     -        -    0.5
jes   SHAPE   1          1     -     -        -    -
res   SHAPE?  0.5        -     1.15  -        -    -
mu    rateParam  *   top   1 [0.2,3]
slide rateParam  c?  fake  (@0*TMath::Sqrt(@1))^2 mu,eff
eff   param  1 0.1
theory group = jes res
"""


def template(process, name=None, side=0):
    values = np.array(NOMINAL[process][0])
    if name is None:
        return values
    tilted = values * np.exp(TILTS[name][side] * np.arange(5))
    return tilted * TILTS[name][2 + side] * values.sum() / tilted.sum()


def write_card(folder, *lines, shape="shape"):
    """Writes the card with further lines, and its shapes."""

    def filled(values, variances):
        histogram = hist.Hist.new.Var([0, 10, 20, 40, 70, 100]).Weight()
        histogram[...] = np.column_stack([values, variances])
        return histogram

    with uproot.recreate(folder / "shapes.root") as file:
        file["sr/data_obs"] = filled(DATA["sr"], DATA["sr"])
        for process, (values, events) in NOMINAL.items():
            stem, variances = f"sr/{process.replace('sig', 'sig125')}", np.square(values) / events
            file[stem] = filled(values, variances)
            for name in TILTS if process != "fake" else ():
                for side, word in enumerate(("Down", "Up")):
                    file[f"{stem}_{name}{word}"] = filled(template(process, name, side), variances)
    (folder / "card.txt").write_text(CARD.replace("SHAPE", shape) + "\n".join(lines))
    return folder / "card.txt"


def step(x):
    return math.copysign(1, x) if abs(x) >= 1 else (3 * x**5 - 10 * x**3 + 15 * x) / 8


def asymmetric(x, down, up):
    high, low = math.log(up), -math.log(down)
    return math.exp(x * ((high + low) / 2 + step(2 * x) * (high - low) / 2))


def morphed(process, p, scales, logarithmic):
    """A template with its nominal sum, and the factor on that sum."""
    change, factor, nominal = 0, 1, template(process)
    for name, scale in scales.items():
        kappas, x = TILTS[name][2:], scale * p[name]
        ends = [template(process, name, side) / kappas[side] for side in (0, 1)]
        down, up = (np.log(end / nominal) if logarithmic else end - nominal for end in ends)
        change += x / 2 * (up - down + step(x / min(scales.values())) * (up + down))
        factor *= asymmetric(p[name], kappas[0] ** scale, kappas[1] ** scale)
    shape = nominal * np.exp(change) if logarithmic else nominal + change
    return shape * nominal.sum() / shape.sum(), factor


def deviance(p, logarithmic=False, threshold=None):
    """G² at the parameters p. Of autoMCStats, each process has its own, as in Combine."""
    lumi, loose = 1.03 ** p["lumi"], 1.2 ** p["loose"]
    sig, top = (
        morphed(name, p, own, logarithmic)
        for name, own in (("sig", {"jes": 1, "res": 0.5}), ("top", {"jes": 1}))
    )
    parts = {
        "sig": (sig[0], sig[1] * p["r"] * lumi * asymmetric(p["btag"], 0.9, 1.04)),
        "top": (top[0], top[1] * p["mu"] * lumi),
        "fake": (template("fake"), loose * 1.15 ** p["res"]),
    }
    counts = list(sum(shape * scale for shape, scale in parts.values()))
    pairs = [(3, p["side"])]
    total = sum(p[name] ** 2 for name in ("lumi", "btag", "jes", "res")) + ((p["eff"] - 1) / 0.1) ** 2
    for j in range(5 if threshold is not None else 0):
        errors = {name: values[j] / math.sqrt(events[j]) for name, (values, events) in NOMINAL.items()}
        background = NOMINAL["top"][0][j] + NOMINAL["fake"][0][j]
        if round(background**2 / (errors["top"] ** 2 + errors["fake"] ** 2)) > threshold:
            counts[j] += p[f"x{j}"] * math.hypot(*(errors[name] * parts[name][1] for name in parts))
            total += p[f"x{j}"] ** 2
            continue
        for name, (shape, scale) in parts.items():
            own, events = p[f"x{j}{name}"], NOMINAL[name][1][j]
            if 1 <= events <= threshold:
                counts[j] += own * shape[j] * scale
                pairs.append((events, events * (1 + own)))
            else:
                counts[j] += own * errors[name] * scale
                total += own**2
    counts += [
        180 * p["mu"] * lumi * asymmetric(p["btag"], 1.1, 0.8) + 20 * loose * p["mu"] ** 2 * p["eff"],
        0.5 * p["side"] * lumi,
    ]
    pairs += zip([y for own in DATA.values() for y in own], counts, strict=True)
    means = ((y, max(mean, 1e-9)) for y, mean in pairs)
    return total + 2 * sum(mean - y + (y * math.log(y / mean) if y else 0) for y, mean in means)
