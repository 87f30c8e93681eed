"""Searches an installation's tables and files for data that should have been erased."""

import subprocess

from sqlalchemy import select

from tuskmate.memory.search.semantic import pack_vector, unpack_vectors
from tuskmate.storage.models.base import Base
from tuskmate.text.tokenization import extract_terms


def find_residual_text(team, *texts):
    """Return (table or file, pattern) for each case-insensitive match of `texts`, or of a word's terms."""
    index_terms = {term for text in texts if " " not in text for term in extract_terms(text)}
    patterns = {text.lower() for text in texts} | index_terms
    with team.services.database.begin_transaction() as session:
        contents = {
            table.name: repr(session.execute(select(table)).all()).encode()
            for table in Base.metadata.sorted_tables
        }
    contents |= read_files(team.services.settings.home)
    return [
        (name, pattern)
        for name, content in contents.items()
        for pattern in patterns
        if pattern.encode() in content.lower()
    ]


def find_vector_files(directory, vector):
    """Return the files under `directory` that contain a 32-byte part of `vector`, as float32 or int8."""
    encodings = [
        vector.tobytes(),
        pack_vector(vector),
        unpack_vectors([pack_vector(vector)], dimensions=len(vector)).tobytes(),
    ]
    fragments = [
        encoded_text[start : start + 32]
        for encoded_text in encodings
        for start in range(0, len(encoded_text), 32)
    ]
    files = read_files(directory)
    return [name for name, content in files.items() if any(fragment in content for fragment in fragments)]


def read_files(directory):
    """Return the content of every file under `directory`, by relative path."""
    # Closing a file that SQLite has open in this process would drop its locks, so a subprocess reads it.
    return {
        str(path.relative_to(directory)): subprocess.run(
            ["cat", path], capture_output=True, check=False
        ).stdout
        for path in directory.rglob("*")
        if path.is_file()
    }
