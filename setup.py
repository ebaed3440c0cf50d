"""Package layout. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=['mmdata_ext', 'mmdata_ext.*']),
        'mmdata_ext.configs',
        'mmdata_ext.configs._base_',
    ],
    package_dir={'mmdata_ext.configs': 'configs'},
    package_data={'mmdata_ext': ['py.typed', 'visualization/templates/*']},
)
