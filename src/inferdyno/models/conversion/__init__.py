"""Getting a model into a format and a precision that an engine can use."""

from inferdyno.models.conversion.calibration import check_calibration
from inferdyno.models.conversion.converter import Converter
from inferdyno.models.conversion.routes import plan_route

__all__ = ["Converter", "check_calibration", "plan_route"]
