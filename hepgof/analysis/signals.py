"""A config's signals: for its expected significance, and as a process of its workspace."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hepgof.analysis.card_inputs import CardInputs
from hepgof.analysis.config import Simulated
from hepgof.analysis.inputs import Inputs
from hepgof.analysis.template_inputs import TemplateInputs
from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.sample import weights_of
from hepgof.io.locations import is_url
from hepgof.model.build import build_model
from hepgof.studies.stacks import blind_stacks

_STEPS = (0.25, 0.5, 1, 2, 4)  # of √B: from a peak on a thousandth of the background to a change of rate


def signal_names(inputs: Inputs, name: str | None) -> list[str]:
    """The signal that was asked for, or else all that the config has."""
    names = [name] if name else ["signal"] if isinstance(inputs, CardInputs) else list(inputs.config.signals)
    if not names:
        where = "the name of its histograms" if isinstance(inputs, TemplateInputs) else "a file"
        remedy = "" if isinstance(inputs, TemplateInputs) else ", or list some under signals in the config"
        raise HepgofError(f"there is no signal; give --signal {where}{remedy}")
    return names


def default_yields(expected: float, own: float | None) -> list[float]:
    """Yields around the root of the `expected` background, and the signal's `own`."""
    return sorted(
        {float(f"{max(expected, 16) ** 0.5 * step:.2g}") for step in _STEPS} | ({own} if own else set())
    )


def signal_source(inputs: Inputs, name: str) -> tuple[Any, float | None]:
    """A signal in the reference's form, and its yield if it states one."""
    if isinstance(inputs, CardInputs):
        return _of_card(inputs)
    if isinstance(inputs, TemplateInputs):
        source = including(inputs, name).reference.source[-1].events
        parts = source.values() if isinstance(source, dict) else [source]
        return source, float(sum(part.values.sum() for part in parts))
    sample = _sample(inputs, name)
    stated = bool(sample.cross_section or (sample.weight and name in inputs.config.signals))
    alone: dict[str, Any] = {
        "nuisances": [],
        "constraints": [],
        "control_regions": {},
        "backgrounds": {},
        "expected": None if stated else 1,
    }
    prediction = _changed(inputs, simulation={name: sample}, **alone).prediction
    events = prediction.nominal()[name]
    weights = weights_of(events) * prediction.scales[name]
    return inputs.in_form(type(events)(events, weights)), float(weights.sum()) if stated else None


def including(inputs: Inputs, name: str) -> Inputs:
    """The inputs with a signal as their last process, on which the nuisances of all processes act."""
    config = inputs.config
    if isinstance(inputs, CardInputs):
        raise HepgofError("a datacard or a workspace has its own signal; leave out --signal")
    if isinstance(inputs, TemplateInputs):
        templates = inputs.config.templates
        if name in templates.processes:
            raise HepgofError(
                f"{name!r} is among the processes, and so part of the prediction; remove it there"
            )
        return _changed(
            inputs, templates=templates.model_copy(update={"processes": [*templates.processes, name]})
        )
    scaled = config.expected or config.shape_only or any(own.expected for own in config.regions.values())
    if name not in config.signals or scaled:
        raise HepgofError(
            f"the signal {name!r} needs a yield beside the other processes': list it under signals, and give "
            "each a weight or a cross_section in place of expected or shape_only"
        )
    backgrounds = {  # the signal is not to be subtracted from a sideband
        key: own.model_copy(update={"subtract": list(config.simulation)}) if own.subtract is None else own
        for key, own in config.backgrounds.items()
    }
    return _changed(
        inputs, simulation=config.simulation | {name: config.signals[name]}, backgrounds=backgrounds
    )


def _changed(inputs: Inputs, **keys: Any) -> Inputs:
    config = inputs.config.model_copy(update=keys)
    return type(inputs)(config, replace(inputs.extraction, config=config))


def _sample(inputs: Inputs, name: str) -> Simulated:
    """A signal of the config, or a file, which takes the weight that all simulated processes share."""
    config = inputs.config
    if name in config.signals:
        return config.signals[name]
    if config.signals and not Path(name).suffix:
        raise HepgofError(f"there is no signal {name!r}; {suggest(name, config.signals)}")
    weight, *others = {process.weight for process in config.simulation.values()}
    path = name if is_url(name) else str(Path(name).expanduser().absolute())
    return Simulated(files=[path], weight=None if others else weight)


def _of_card(inputs: CardInputs) -> tuple[Any, float]:
    """What one unit of the signal strength adds to the prediction."""
    if not isinstance(inputs.config.card.signal, float):
        raise HepgofError("a signal strength that floats would absorb the signal; give the card 'signal: 0'")
    key, totals = "datacard" if inputs.config.datacard else "workspace", []
    for strength in (0.0, 1.0):
        card = inputs.config.card.model_copy(update={"signal": strength})
        model = build_model(_changed(inputs, **{key: card, "card": card}).reference, 0)
        totals.append({stack.region: stack.bins.values for stack in blind_stacks(model)})
    added = {region: np.maximum(values - totals[0][region], 0) for region, values in totals[1].items()}
    return {region: Histogram(values) for region, values in added.items()}, sum(
        v.sum() for v in added.values()
    )
