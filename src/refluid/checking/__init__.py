"""Finds what a project uses and refluid lacks, without running any of it."""

from refluid.checking.findings import Finding, Report
from refluid.checking.project import check_path

__all__ = ["Finding", "Report", "check_path"]
