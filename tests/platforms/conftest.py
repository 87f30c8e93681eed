import pytest

from tests.fakes.feishu import FakeFeishu

LIN, WANG, DEV = "ou_lin", "ou_wang", "oc_dev"


@pytest.fixture
def feishu():
    with FakeFeishu() as feishu:
        feishu.add_group("dev", feishu.add_user("lin"), feishu.add_user("小王", id=WANG), owner=LIN)
        yield feishu
