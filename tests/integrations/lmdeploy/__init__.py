"""Real lmdeploy, with only its GPU engine replaced by a recorder.

lmdeploy pins an older torch and gigabytes of GPU packages, but its front end needs neither. It is
installed alone, in a folder of its own.
"""

import sys

from tests.support.helpers import side_install


def lmdeploy_folder():
    return side_install("lmdeploy==0.18.0")


def add_lmdeploy_to_path():
    if str(folder := lmdeploy_folder()) not in sys.path:
        sys.path.append(str(folder))


def add_model_packages_to_path():
    """lmdeploy's pytorch models import its engine, which imports zmq."""
    add_lmdeploy_to_path()
    if str(folder := side_install("pyzmq==27.1.0")) not in sys.path:
        sys.path.append(str(folder))
