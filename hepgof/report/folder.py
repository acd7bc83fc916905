"""A test's three files, side by side."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hepgof.inference.calibration import Calibration
from hepgof.io.atomic import write_json
from hepgof.report.export import write_root
from hepgof.report.page import write_report
from hepgof.studies.diagnosis import Diagnosis


def write_folder(
    folder: Path, diagnosis: Diagnosis, calibration: Calibration, more: Mapping[str, Any], **page: Any
) -> None:
    """result.json with `more` keys, export.root, and report.html with the arguments `page`."""
    write_json(folder / "result.json", diagnosis.to_dict() | dict(more))
    write_root(folder / "export.root", diagnosis=diagnosis)
    write_report(folder / "report.html", diagnosis=diagnosis, calibration=calibration, **page)
