"""The ``fslib`` command. Each command imports what it needs, so that ``--help`` is instant."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fslib import UserError

app = typer.Typer(
    help="Learn and replicate few-shot image classification.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Profile = Annotated[str, Option(help="The scale: smoke, demo, laptop or paper.")]
Data = Annotated[
    Path | None, Option(help="The folder that has the data sets, or gets them. [env: FSLIB_DATA]")
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Model = Annotated[
    str | None, Option(help="A timm name or a checkpoint's path. [default: DINOv2 ViT-S/14]")
]
Size = Annotated[int | None, Option(min=1, help="The side in pixels to run the model at.")]


@app.command()
def classify(
    support: Annotated[
        Path,
        Argument(help="A folder with a sub-folder of examples for each class, or a --save file."),
    ],
    queries: Annotated[Path, Argument(help="An image, or a folder tree of images, to label.")],
    model: Model = None,
    out: Annotated[Path | None, Option(help="The CSV file to write. [default: print it]")] = None,
    save: Annotated[
        Path | None, Option(help="Also save the fitted classifier, to use as SUPPORT later.")
    ] = None,
    size: Size = None,
    device: Device = "auto",
) -> None:
    """Label images from a few examples of each class.

    Exits with status 3 if some queries could not be read; the others are labelled all the same.
    """
    from fslib.own import DEFAULT_MODEL, FewShotClassifier, write_csv
    from fslib.own.classifier import list_queries
    from fslib.storage import check_writable, replacing

    for path in filter(None, (out, save)):
        check_writable(path)
    list_queries(queries)  # a wrong path should not wait for the model
    if not support.is_file():
        classifier = FewShotClassifier.fit(support, model or DEFAULT_MODEL, size, device)
    elif model or size:
        raise UserError(f"{support} holds its own encoder, so --model and --size do not apply.")
    else:
        classifier = FewShotClassifier.load(support, device)
    if save:
        classifier.save(save)
    if out:
        with replacing(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            labelled, failed = write_csv(classifier.predict(queries), file)
    else:
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
        labelled, failed = write_csv(classifier.predict(queries), sys.stdout)
    print(f"Labelled {labelled:,} of {labelled + failed:,} images.", file=sys.stderr)
    if failed:
        print("The error column says why the others could not be read.", file=sys.stderr)
        raise typer.Exit(3)


@app.command()
def evaluate(
    folder: Annotated[Path, Argument(help="A folder with a sub-folder of images for each class.")],
    model: Model = None,
    ways: Annotated[int | None, Option(help="Classes an episode. [default: all, up to 50]")] = None,
    shots: Annotated[int | None, Option(help="Examples a class. [default: up to 5]")] = None,
    queries: Annotated[int | None, Option(help="Queries a class. [default: up to 15]")] = None,
    episodes: Annotated[int, Option(help="How many episodes to draw.")] = 1000,
    seed: Annotated[int, Option(help="Seeds the draw.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
    size: Size = None,
    device: Device = "auto",
) -> None:
    """Measure few-shot accuracy on your own classes, and how it grows with more examples."""
    from fslib.own import DEFAULT_MODEL, assess
    from fslib.report.own import assessment_text

    drawing = {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes, "seed": seed}
    result = assess(folder, model or DEFAULT_MODEL, size=size, device=device, **drawing)  # type: ignore[arg-type]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(json.dumps(result.as_dict(), indent=1) if as_json else assessment_text(result))


@app.command()
def reproduce(
    ids: Annotated[list[str] | None, Argument(help="Experiment ids, or 'all'.")] = None,
    profile: Profile = "demo",
    data: Data = None,
    seed: Annotated[int, Option(help="The training seed.")] = 0,
    device: Device = "auto",
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting, as in pretrain.lr=0.05."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the records to OUT/PROFILE/, not to the cache.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Start the records afresh, over any that are there.")
    ] = False,
    list_ids: Annotated[bool, Option("--list", help="Name the experiments.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what data is missing and about how long it will take.")
    ] = False,
) -> None:
    """Run the papers' experiments, and print the results beside the published ones."""
    from fslib.data.catalogue import check_obtainable
    from fslib.experiments import EXPERIMENTS, Study, find
    from fslib.experiments.forecast import forecast
    from fslib.report.tables import as_text

    if list_ids:
        for experiment in EXPERIMENTS.values():
            print(f"{experiment.id:20}{experiment.title}")
        return
    if not ids:
        raise UserError("Name the experiments to run, or 'all'; --list shows their ids.")
    experiments = [find(id) for id in (EXPERIMENTS if "all" in ids else dict.fromkeys(ids))]
    study = Study.open(profile, data, seed, device, overrides or ())
    if dry_run:
        print(forecast(experiments, study))
        return
    # Check them all first: a fault in the last one's inputs should not wait for the first to train.
    for name in (
        name for experiment in experiments for name in experiment.plan(study.profile).data
    ):
        check_obtainable(name, study.data)
    for sheet in [experiment.open(study, out, replace) for experiment in experiments]:
        record = sheet.complete()
        if sheet.is_writer:
            print(f"{as_text(record)}\nRecord: {record.folder / record.id}.csv\n", flush=True)


@app.command()
def book(
    folder: Annotated[
        Path, Argument(metavar="[DIR]", help="Where the book's sources are, or are to be written.")
    ] = Path(),
    profile: Profile = "demo",
    data: Data = None,
    seed: Annotated[int, Option(help="The training seed.")] = 0,
    device: Device = "auto",
) -> None:
    """Run every chapter, and build the site in DIR/book/_build/html."""
    from fslib.book import build

    print(f"Open {build(folder, profile, data, seed, device).as_uri()}")


def main() -> None:
    try:
        app(prog_name="fslib")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
