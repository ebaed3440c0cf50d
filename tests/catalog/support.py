from tests.layout_support import *  # noqa: F403
