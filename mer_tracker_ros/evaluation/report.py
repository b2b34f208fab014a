"""One HTML file that needs no network. The page draws itself from the results, which it holds as JSON."""

import json
from importlib.resources import files
from pathlib import Path

from mer_tracker_ros.evaluation.results import Results, mean_scores, run_notes, score_text
from mer_tracker_ros.io.atomic import replacing

MAX_DRAWN_SCENES = 60  # later ones are only in the tables, which keeps the file to about 10 MB


def write_report(path: Path | str, results: Results) -> None:
    scenes = []
    for number, (name, runs) in enumerate(results.items()):
        is_drawn = number < MAX_DRAWN_SCENES
        scenes.append(
            {
                "name": name,
                "dimensions": next((result["dimensions"] for result in runs.values()), 3),
                "truePaths": next((result.get("true_paths", []) for result in runs.values() if is_drawn), []),
                "runs": [
                    {
                        "name": run,
                        "scores": _texts(result["scores"]),
                        "paths": result.get("paths", []) if is_drawn else [],
                        "curve": result.get("error_curve", []) if is_drawn else [],
                    }
                    for run, result in runs.items()
                ],
            }
        )
    means = [{"name": run, "scores": _texts(scores)} for run, scores in mean_scores(results).items()]
    content = {"means": means, "scenes": scenes, "notes": run_notes(results)}
    # With every < escaped, no name can close the script element that holds it.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    page = files(__package__).joinpath("report.html").read_text("utf-8")
    with replacing(Path(path)) as temporary:
        temporary.write_text(page.replace("RESULTS_AS_JSON", data), "utf-8")


def _texts(scores: dict[str, float]) -> dict[str, str]:
    return {name: score_text(name, value) for name, value in scores.items()}
