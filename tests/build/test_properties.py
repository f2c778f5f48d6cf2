"""Over shapes, layouts, types and schedules: a program equals numpy, has no hazard and survives a file."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.build.networks import Network

MOVES = ["permute", "reshape", "split", "concatenate", "space_to_batch", "batch_to_space"]
LAYERS = ["conv", "conv", "depthwise", "pool", "upscale", "table", "binary", "residual", "abs"]
OTHERS = ["fully_connected", "reduce_sum", "copy"]
NARROW = ("int8", "uint8", "int16")

networks = st.randoms(use_true_random=True).map(Network)
few = settings(max_examples=25)  # each example is a whole network


@few
@given(networks, st.integers(1, 6))
def test_any_permutation(network, rank):
    x = network.tensor(rank, longest=4)
    network.check(network.permute(network.copy(x) if network.sometimes() else x))


@few
@given(networks)
def test_space_to_batch_and_back(network):
    batched = network.space_to_batch(network.tensor(4))
    network.check(batched, network.batch_to_space(batched))


@few
@given(networks, st.integers(1, 5))
def test_any_network(network, rank):
    results = network.grow(network.tensor(rank), MOVES + LAYERS + OTHERS, 6)
    network.check(results[-1], network.random.choice(results))


@few
@given(networks, st.integers(3, 4))
def test_layers_in_place(network, rank):
    network.check(network.grow(network.tensor(rank, NARROW, longest=20), LAYERS, 3)[-1])


@few
@given(networks, st.integers(3, 4), st.integers(1, 5))
def test_any_cascade(network, rank, stripe_height):
    x = network.tensor(rank, NARROW, longest=14)
    with network.builder.cascade(stripe_height):
        y = network.grow(x, LAYERS, 3)[-1]
    network.check(y)
