import copy

import pytest
from mmengine import Config

from mmdata_ext.errors import MissingFileError, warn
from mmdata_ext.storage.secrets import hide_secrets, without_secrets


def test_a_config_loses_its_credentials_and_nothing_else():
    options = {
        'key': 'AKIAEXAMPLE',
        'secret': 'wJal/rXUt+n',
        'anon': False,
        'client_kwargs': {
            'endpoint_url': 'http://u:hunter22@host:9000',
            'aws_session_token': 'T0KEN1',
        },
        'headers': {'Authorization': 'Bearer abcdefgh'},
    }
    config = {
        'my_password': 'wJal/rXUt+n',
        'backend_args': options,
        'loader': {
            'datasets': [{'data_root': 'https://h/a.zip?sig=zyxwvu', 'backend_args': options}]
        },
        'hook': {'key': 'loss', 'sizes': (1, 2)},
    }
    before = copy.deepcopy(config)
    left = {'anon': False, 'client_kwargs': {'endpoint_url': 'http://host:9000'}}
    assert without_secrets(Config(config)._cfg_dict) == {
        'my_password': '***',
        'backend_args': left,
        'loader': {'datasets': [{'data_root': 'https://h/a.zip', 'backend_args': left}]},
        'hook': {'key': 'loss', 'sizes': (1, 2)},
    }
    assert config == before
    assert (
        hide_secrets('--cfg-options a.secret=wJal/rXUt+n', config) == '--cfg-options a.secret=***'
    )


@pytest.mark.parametrize(
    ('url', 'bare'),
    [
        ('s3://AKIA:se/cr+et@bucket/a@2x.png', 's3://bucket/a@2x.png'),
        ('https://token@host/a.zip', 'https://host/a.zip'),
        ('https://ann:p@ss@host/a@2x.png?sig=1', 'https://host/a@2x.png'),
        ('http://host:8080/a@2x.png', None),
        ('abfs://container@account.example/a', None),
        ('hf://datasets/a/b@main/c', None),
        ('s3://bucket/why?.jpg', None),
    ],
)
def test_urls_lose_only_logins(url, bare):
    assert without_secrets(url) == (bare or url)


def test_no_error_or_log_line_shows_a_login_or_signature(log):
    message = 'Cannot use https://ann:secret@host/w.pth?sig=a.b%3D. Check (s3://k:se/cret@lab/a).'
    bare = 'Cannot use https://host/w.pth. Check (s3://lab/a).'
    warn(message)
    assert str(MissingFileError(message)) == bare and log.messages == [bare]
