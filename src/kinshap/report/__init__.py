"""Reports: one HTML file each, which needs no network.

`page` and `figures` are the frame that any report uses; `sections` fill it for an explanation.
"""

from kinshap.report.explanation import write_report

__all__ = ["write_report"]
