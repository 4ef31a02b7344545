"""The ``fslib`` command. Each command imports what it needs, so that ``--help`` is instant."""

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
    # Open them all first: a fault in the last one's inputs should not wait for the first to train.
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
