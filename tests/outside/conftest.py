"""Tests that run on the machine itself, because they start emulated hosts of their own."""

import pytest
from machine import short_directory, starter


@pytest.fixture
def workspace():
    with short_directory() as path:
        yield path


@pytest.fixture
def start():
    with starter() as start_process:
        yield start_process
