"""`fairway checkpoint-helper`, which prints or installs the helper module that the portal gives to its own jobs."""

import subprocess
from pathlib import Path

import click

PRINT_SITE_PACKAGES = "import sysconfig; print(sysconfig.get_path('purelib'))"


@click.command("checkpoint-helper")
@click.option("--install", "python", metavar="PYTHON", help="Put it among this interpreter's packages instead.")
def checkpoint_helper(python: str | None) -> None:
    """Print fairway_checkpoint.py, with which training code saves on notice."""
    from scheduling.manifests.workload.checkpoints import HELPER_FILE, helper_source

    if python is None:
        click.echo(helper_source(), nl=False)
        return
    try:
        process = subprocess.run([python, "-c", PRINT_SITE_PACKAGES], capture_output=True, text=True, check=False)
        folder = Path(process.stdout.strip())
        if process.returncode or not folder.is_absolute():
            raise click.ClickException(f"{python} did not say where its packages go. Is it a Python interpreter?")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / HELPER_FILE).write_text(helper_source(), encoding="utf-8")
    except OSError as error:
        raise click.ClickException(f"{error.filename}: {error.strerror}.") from None
    click.echo(f"Installed {folder / HELPER_FILE}")
