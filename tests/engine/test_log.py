from types import SimpleNamespace

from mmengine.logging import MessageHub

from mmdata_ext.engine.log import BriefLogProcessor


def test_intervals_stand_beside_their_figures_and_every_value_reaches_the_curves():
    values = {'accuracy': 0.9, 'nll': 0.25, 'accuracy_low': 0.8, 'accuracy_high': 0.95}
    values |= {'recall/a  cat': 0.5, 'top/precision/dog': 1.0, 'tide_low': 2.0}
    hub = MessageHub('brief log')
    hub.update_scalars({f'test/{name}': value for name, value in values.items()})
    runner = SimpleNamespace(message_hub=hub, test_loop=SimpleNamespace(dataloader=[0]))
    tag, line = BriefLogProcessor(by_epoch=False).get_log_after_epoch(runner, 1, 'test')
    assert line.endswith(']    accuracy: 0.9000 (0.800 to 0.950)  nll: 0.2500  tide_low: 2.0000')
    assert tag == values
