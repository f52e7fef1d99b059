"""A report as text: the findings by name, then the verdict and the next step."""

from collections import defaultdict
from collections.abc import Iterator

from refluid.checking.findings import Finding, Report, When
from refluid.errors import manual_page

_MAX_LISTED = 5
_LABELS: dict[When, str] = {
    "import": "Stops an import",
    "run": "Stops a run",
    "branch": "Only if that code is reached",
}


def report_lines(report: Report) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in sorted(report.findings, key=lambda each: list(_LABELS).index(each.when)):
        groups[finding.name, finding.message].append(finding)
    for first, *others in groups.values():
        yield f"{_place(first)}: {first.message}"
        origin = " Fluid 1.8.5 lacks it too." if first.original_lacks else ""
        more = f" Also at {_listed([_place(each) for each in others])}." if others else ""
        yield f"  {_LABELS[first.when]}.{origin}{more}"
    files = {"Python file": len(report.sources), "saved model": len(report.models)}
    checked = " and ".join(_pluralize(count, noun) for noun, count in files.items() if count)
    outcome = _pluralize(len(groups), "problem") if groups else "nothing is lacking"
    yield f"Checked {checked}: {outcome}."
    yield f"Verdict: {_verdict(report)}"
    yield from (f"Next: {step}" for step in _next_steps(report))


def _verdict(report: Report) -> str:
    match report.verdict:
        case "runs":
            return "it should run."
        case "starts":
            return "it should start, and run unless it reaches one of the lines above."
        case "partly":
            total = len(report.entry_points)
            return (
                f"{total - len(report.stopped)} of {total} entry points should start. "
                f"These stop: {_listed(report.stopped)}."
            )
        case "python2":
            return "it is written for Python 2."
        case "paddle2":
            return "it is written for PaddlePaddle 2."
    return "it stops as it is."


def _next_steps(report: Report) -> Iterator[str]:
    if report.verdict != "paddle2":
        yield from _steps_on_refluid(report)
    if any(each.kind == "paddle2" for each in report.findings):
        yield (
            "run what is written for PaddlePaddle 2 on PaddlePaddle 3, or on 2.5 if it also "
            "imports paddle.fluid. refluid serves the models that it saves as .pdmodel: "
            f"see {manual_page('paddle2')}."
        )


def _steps_on_refluid(report: Report) -> Iterator[str]:
    if report.not_installed:
        packages = ", ".join(report.not_installed)
        yield f"install those that you need of {packages}. They were not found, so not read."
    if report.stopped and any(
        each.when != "branch" and each.kind != "python2" for each in report.findings
    ):
        yield f"change the lines that stop it. What refluid offers is in {manual_page('coverage')}."
    if report.verdict != "stops" and report.sources:
        script = report.entry_points[0] if len(report.entry_points) == 1 else "SCRIPT"
        flag = "--python2 " if report.verdict == "python2" else ""
        yield f"refluid run {flag}{script}"
    elif report.verdict != "stops":
        yield f"refluid inspect {report.models[0]}"
    if report.verdict != "python2" and any(each.kind == "python2" for each in report.findings):
        yield "start the scripts that are Python 2 with `refluid run --python2`."
    if report.cuda_places:
        yield (
            "without a GPU, use `refluid run --device cpu`: "
            f"there is a CUDAPlace at {_listed(report.cuda_places)}."
        )


def _place(finding: Finding) -> str:
    return f"{finding.file}:{finding.line}" if finding.line else finding.file


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more


def _pluralize(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
