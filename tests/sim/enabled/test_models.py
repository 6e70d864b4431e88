import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(8, 4, num_layers=2, bidirectional=True)

    def forward(self, x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [4, 4, 3, 2, 2, 1])
        return self.layer(packed)[0].data


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def convolutional():
    return nn.Sequential(
        nn.Unflatten(2, (2, 4)),
        nn.Conv2d(6, 6, 3, padding=1, bias=False),
        nn.BatchNorm2d(6),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(6, 4, 2, groups=2),
        nn.MaxPool2d(2),
    )


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.TransformerEncoder(layer, 2)


MODELS = {
    "convolutional": convolutional,
    "transformer": encoder,
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "rnn": lambda: Recurrent(nn.RNN),
    "checkpointed": lambda: Checkpointed(nn.Linear(8, 8), nn.Dropout(), nn.RMSNorm(8), nn.SiLU()),
}


def train(make_model, device, make_optimizer=lambda p: torch.optim.SGD(p, 0.1, momentum=0.9)):
    torch.manual_seed(0)
    model = make_model().to(device)
    optimizer, seen = make_optimizer(model.parameters()), []
    for _ in range(4):
        optimizer.zero_grad()
        seen.append((model(torch.randn(4, 6, 8, device=device)) - 1).square().mean())
        seen[-1].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    with torch.inference_mode():
        seen.append(copy.deepcopy(model).eval()(torch.randn(4, 6, 8, device=device)))
    return seen, model.state_dict()


@pytest.mark.parametrize("name", MODELS)
def test_training_gives_the_cpus_losses_and_state(name):
    found, expected = train(MODELS[name], "sim:1"), train(MODELS[name], "cpu")
    assert found[0][0].device == torch.device("sim:1")
    torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True}, {"capturable": True}])
def test_each_form_of_optimizer(options):
    found = train(convolutional, "sim", lambda p: torch.optim.AdamW(p, **options))
    expected = train(convolutional, "cpu", torch.optim.AdamW)
    torch.testing.assert_close(found, expected, check_device=False)


def test_backward_crosses_devices_on_their_threads():
    x, seen = torch.ones(3, requires_grad=True), []
    middle = x.sim(0).exp().sim(1)
    middle.register_hook(lambda _: seen.append(torch.sim.current_device()))
    (gradient,) = torch.autograd.grad(middle.square().sum(), x, create_graph=True)
    gradient.sum().backward()
    torch.testing.assert_close(x.grad, 4 * torch.full((3,), 2.0).exp())
    assert set(seen) == {1}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_the_encoders_fast_path_for_padding():
    model, x = encoder().eval(), torch.randn(2, 3, 8)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding)
        found = model.sim()(x.sim(), src_key_padding_mask=padding.sim())
    torch.testing.assert_close(found, expected.sim())


def test_fused_attention_is_there_when_asked_for():
    def attend(q):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.FLASH_ATTENTION):
            result = F.scaled_dot_product_attention(q, q, q, is_causal=True)
        return result, *torch.autograd.grad(result.square().sum(), q)

    q = torch.randn(2, 2, 5, 8, requires_grad=True)
    torch.testing.assert_close(attend(q.sim()), attend(q), check_device=False)


def test_sparse_gradients():
    tables = [nn.Embedding.from_pretrained(torch.eye(3), freeze=False, sparse=True) for _ in "12"]
    for table, device in zip(tables, ("sim", "cpu"), strict=True):
        table.to(device)(torch.tensor([0, 2, 0], device=device)).square().sum().backward()
        torch.optim.SparseAdam(table.parameters()).step()
    torch.testing.assert_close(tables[0].weight.cpu(), tables[1].weight)


def test_autocast_follows_cudas_rules():
    x = torch.rand(4, 4, device="sim")
    with torch.autocast("sim"):
        low = x @ x
        assert low.dtype == F.conv1d(x[None], x[:, :, None]).dtype == torch.float16
        wide = [low.softmax(0), low.sum(), low.exp(), low.norm(), torch.addcmul(low, low, x)]
        assert {each.dtype for each in wide} == {torch.float32}
        assert low.sum(dtype=torch.float16).dtype == low.relu().dtype == torch.float16
        assert (x.cpu() @ x.cpu()).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(x, x)
    torch.testing.assert_close(low, x.half() @ x.half())
    with torch.autocast("sim", torch.bfloat16):
        assert nn.LSTM(4, 4).sim()(x)[0].dtype == torch.bfloat16


def test_the_gradient_scaler_skips_a_step_that_overflows():
    model, scaler = nn.Linear(2, 1).sim(), torch.amp.GradScaler("sim", init_scale=2.0**16)
    optimizer, moved = torch.optim.SGD(model.parameters(), 1), []
    for _ in range(2):
        before = model.bias.item()
        optimizer.zero_grad()
        with torch.autocast("sim"):
            scaler.scale(model(torch.ones(2, device="sim")).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(before - model.bias.item())
    assert moved == pytest.approx([0, 1])
