from mmdata_ext.codecs.images import read_image
from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.datasets.pedestrians import generated_root


def test_the_set_is_laid_out_like_market_1501_and_says_it_is_generated():
    root = generated_root()
    assert 'generated' in (root / 'README.txt').read_text()
    train, query, gallery = (
        list(ReIDDataset(data_root=root, split=split)) for split in ('train', 'query', 'gallery')
    )
    train_ids, query_ids, gallery_ids = (
        {r['gt_label'] for r in s} for s in (train, query, gallery)
    )
    assert not train_ids & gallery_ids
    assert gallery_ids - query_ids == {0}
    assert list(root.glob('bounding_box_test/-1_*.jpg'))
    for row in query:
        cameras = {other['camera'] for other in gallery if other['gt_label'] == row['gt_label']}
        assert cameras > {row['camera']}
    assert read_image(train[0]['img_path']).shape == (128, 64, 3)


def test_it_is_drawn_once_and_alike_each_time_even_after_a_killed_attempt(tmp_path, monkeypatch):
    def pictures(root):
        return {path.relative_to(root): path.read_bytes() for path in root.rglob('*.jpg')}

    first = generated_root()
    written = (first / 'README.txt').stat().st_mtime_ns
    assert (generated_root() / 'README.txt').stat().st_mtime_ns == written
    leftover = tmp_path / 'generated' / f'.{first.name}.tmp' / 'query' / 'cut.jpg'
    leftover.parent.mkdir(parents=True)
    leftover.touch()
    monkeypatch.setenv('MMDATA_CACHE', str(tmp_path))
    second = generated_root()
    assert second != first and pictures(second) == pictures(first)
