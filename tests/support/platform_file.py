"""Applies and exports the platform file as text."""

from tenants.actions.platform_file import apply_platform, export_platform
from tenants.actor import COMMAND_LINE
from tenants.formats.documents import read_document, write_document


def apply(text, **options):
    return apply_platform(read_document(text.encode(), max_bytes=2**20).data, actor=COMMAND_LINE, **options)


def export():
    return write_document(export_platform(actor=COMMAND_LINE))
