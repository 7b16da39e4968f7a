"""The fast path behind the runtime seam."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from cgttrl.adapter import Adapter
from cgttrl.engine.embedding import embed_in_batches
from cgttrl.engine.hosting import Deliver, check_order, sample_together
from cgttrl.engine.sampling import CacheSize, Capacity, Decoding, sample
from cgttrl.engine.weights import Weights
from cgttrl.errors import InputError
from cgttrl.objective import Batch, Objective, Tokens, token_weights
from cgttrl.runtime import Completion, Heartbeat, OnTokens, Optimizer, Order, Prompt, Sampling, ignore
from cgttrl_torch.fast.all_weights import AllWeights, parameter_shapes
from cgttrl_torch.fast.backend import Backend
from cgttrl_torch.fast.decoder import Decoder, Loras
from cgttrl_torch.fast.prefill import Prefill
from cgttrl_torch.fast.replay import ReplayedDecoding
from cgttrl_torch.fast.sampling import Client, Clients, EagerDecoding
from cgttrl_torch.fast.static_cache import StaticCache
from cgttrl_torch.fast.training import score_group
from cgttrl_torch.learner import Shapes, TorchLearner


class FastRuntime(TorchLearner):
    def __init__(self, folder: Path, backend: Backend) -> None:
        self.description = f"torch, fast path, {backend.description}"
        self.decoder = Decoder(backend, Weights(folder, "pt"))
        self._folder = folder
        super().__init__(backend.architecture.layer_shapes, backend.device)

    def _parameter_shapes(self) -> Shapes:
        return self._shapes

    @cached_property
    def _shapes(self) -> Shapes:
        return parameter_shapes(self._folder, self.decoder.backend.architecture.tied_head)

    def _checked_arrays(self, adapter: Adapter) -> Mapping[str, np.ndarray]:
        if adapter.all_weights and self.decoder.backend.quantised:
            raise InputError("int8 would round away the changes to all the weights (rank 0). Use precision auto.")
        return super()._checked_arrays(adapter)

    def trainable_module(self) -> torch.nn.Module:
        if self._all_weights is None:
            raise RuntimeError("the fast path trains a LoRA without a module; see flat_gradient")
        return self._all_weights.learner.model

    @property
    def _adapted_decoder(self) -> Decoder:
        return self._all_weights.decoder if self._all_weights else self.decoder

    def _attach(self, adapter: Adapter | None) -> None:
        self._loras: Loras = None
        self._all_weights: AllWeights | None = None
        if adapter and adapter.all_weights:
            self._all_weights = AllWeights(self._folder, self.decoder.backend, self._tensors)
        elif adapter:
            self._loras = [
                linear.fuse(self._tensors, self._gradients, adapter.scale) for linear in self.decoder.linears
            ]

    def tenant(self) -> "FastRuntime":
        tenant = copy.copy(self)
        tenant.set_adapter(None)
        return tenant

    @property
    def capacity(self) -> Capacity:
        backend = self.decoder.backend
        slots = backend.memory_bytes // (backend.architecture.kv_values_per_token * backend.dtype.itemsize)
        return Capacity(
            cached_tokens=slots,
            rows=backend.rows_at_once,
            prompt_tokens=backend.tokens_at_once,
            cheap_rows=backend.cheap_rows,
        )

    @torch.no_grad()
    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        clients = dict.fromkeys(range(self.capacity.rows), Client(Order(self, prompts, sampling), self._loras))
        return sample(
            partial(_start_decoding, self._adapted_decoder, clients=clients),
            self.capacity,
            prompts,
            sampling,
            on_tokens,
        )

    @torch.no_grad()
    def sample_together(self, take: Callable[[], Sequence[Order]], deliver: Deliver) -> None:
        def take_clients() -> list[Client]:
            clients: list[Client] = []
            while not clients and (orders := take()):
                clients = [client for order in orders if (client := self._admit(order, deliver))]
            return clients

        sample_together(partial(_start_decoding, self.decoder), self.capacity, take_clients, deliver)

    def _admit(self, order: Order, deliver: Deliver) -> Client | None:
        """None if the order has been dealt with at once."""
        tenant = order.tenant
        try:
            check_order(order, self.decoder.backend.architecture.vocabulary)
            if isinstance(tenant, FastRuntime) and tenant._adapted_decoder is self.decoder:
                return Client(order, tenant._loras)
            groups = tenant.sample(order.prompts, order.sampling, order.on_tokens)  # it has weights of its own
        except Exception as error:
            deliver(order, error)
        else:
            deliver(order, groups)
        return None

    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        decoder, loras = (self._adapted_decoder, self._loras) if adapted else (self.decoder, None)
        with decoder.under(loras):
            return score_group(decoder, prompt, completions, temperature, None, ignore)

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        if self._adapter is None:
            raise RuntimeError("no adapter is set")
        if self._all_weights:
            self._check_room_to_train(self.decoder.backend.dtype)
            return self._all_weights.learner.accumulate(self._gradients, batch, objective, heartbeat)
        completions, weigh = [rollout.tokens for rollout in batch.rollouts], partial(token_weights, objective, batch)
        with self.decoder.under(self._loras):
            return score_group(self.decoder, batch.prompt, completions, objective.temperature, weigh, heartbeat)

    @torch.no_grad()
    def embed(self, texts: Sequence[Tokens], heartbeat: Heartbeat = ignore) -> np.ndarray:
        def last_states(batch: Sequence[Tokens]) -> np.ndarray:
            return self.decoder.last_states(batch).float().cpu().numpy()

        with self.decoder.under(None):
            return embed_in_batches(last_states, texts, self.decoder.backend.tokens_at_once, heartbeat)

    def step(self, optimizer: Optimizer) -> float:
        norm = super().step(optimizer)
        if self._all_weights:
            self._all_weights.refresh()
        else:
            self._attach(self._adapter)
        return norm


def _start_decoding(decoder: Decoder, size: CacheSize, clients: Clients) -> Decoding:
    cache = decoder.backend.cache(size)
    if isinstance(cache, StaticCache):
        return ReplayedDecoding(decoder, cache, clients)
    return EagerDecoding(decoder, cache, clients, Prefill(decoder, cache, clients))
