"""The tests. A subclass gives `engine`, as a fixture that returns an `Engine`."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from cgttrl.adapter import Adapter
from cgttrl.conformance.reference import Comparison, Engine, batch_of, relative_error, take_gradient
from cgttrl.conformance.tiny import FAST, active_adapter, random_tokens, tiny_model
from cgttrl.errors import Cancelled, InputError
from cgttrl.objective import Batch, Objective, Rollout, group_advantages
from cgttrl.runtime import Completion, Embedder, Optimizer, Prompt, Runtime, Sampling

PROMPT = random_tokens(12)
EIGHT = Sampling(group_size=8, max_tokens=8, temperature=1.0, end_ids=frozenset())
GREEDY = replace(EIGHT, group_size=1, temperature=0.0)
BATCH = Batch(PROMPT, [Rollout(random_tokens(6, seed), a) for seed, a in enumerate(group_advantages([1, 1, 0, 0]))])


def _tokens(group: Sequence[Completion]) -> list[tuple[int, ...]]:
    return [tuple(completion.tokens) for completion in group]


def _scores(runtime: Runtime, *, adapted: bool = True) -> np.ndarray:
    return np.array(runtime.logprobs(PROMPT, [rollout.tokens for rollout in BATCH.rollouts], 1.0, adapted=adapted))


def _greedy_logprobs(runtime: Runtime) -> Sequence[float]:
    return runtime.sample([Prompt(PROMPT)], GREEDY)[0][0].logprobs


def _cancel(*_: object) -> None:
    raise Cancelled


class Suite:
    """For any precision."""

    @pytest.fixture
    def runtime(self, engine: Engine) -> Runtime:
        return engine.start(tiny_model())

    @pytest.mark.parametrize("architecture", FAST)
    def test_logprobs_and_gradients_are_those_of_stock_peft(self, engine: Engine, architecture: str) -> None:
        comparison = Comparison(engine, tiny_model(architecture))
        comparison.check_learner(batch_of(150, [70, 1, 33, 130]))
        comparison.check_sampler([Prompt(random_tokens(n), seed=n) for n in (1, 65, 131)], 3, 70, end_ids=[2])

    def test_a_prompt_of_one_token_trains(self, engine: Engine) -> None:
        Comparison(engine, tiny_model()).check_learner(batch_of(1, [40, 25]))

    def test_samples_differ_within_a_group_and_follow_the_seed(self, runtime: Runtime) -> None:
        first, again, other = (_tokens(runtime.sample([Prompt(PROMPT, seed)], EIGHT)[0]) for seed in (1, 1, 2))
        assert len(set(first)) > 1
        assert first == again != other

    def test_tokens_are_drawn_with_the_odds_that_are_reported(self, runtime: Runtime) -> None:
        [group] = runtime.sample([Prompt(PROMPT)], replace(EIGHT, group_size=1024, max_tokens=1, temperature=1.5))
        odds = np.exp(np.concatenate(runtime.logprobs(PROMPT, [[token] for token in range(64)], 1.5)))
        counts = np.bincount([completion.tokens[0] for completion in group], minlength=64)
        assert np.all(abs(counts - 1024 * odds) < 4 * np.sqrt(1024 * odds) + 2)

    def test_any_of_several_end_ids_finishes_a_completion(self, runtime: Runtime) -> None:
        one = replace(EIGHT, group_size=1)
        [[free]] = runtime.sample([Prompt(PROMPT, seed=3)], one)
        assert not free.finished and len(free.tokens) == 8
        unused, end = min(set(range(64)) - set(free.tokens)), free.tokens.index(free.tokens[2]) + 1
        [[ended]] = runtime.sample([Prompt(PROMPT, seed=3)], replace(one, end_ids=frozenset([unused, free.tokens[2]])))
        assert ended.finished and ended.tokens == free.tokens[:end] and len(ended.logprobs) == end

    def test_abandoned_work_leaves_nothing_behind(self, runtime: Runtime) -> None:
        runtime.set_adapter(adapter := active_adapter(runtime.layer_shapes))
        before = _greedy_logprobs(runtime)
        with pytest.raises(Cancelled):
            runtime.sample([Prompt(random_tokens(30))], EIGHT, lambda tokens, _: _cancel() if tokens else None)
        with pytest.raises(Cancelled):
            runtime.accumulate(BATCH, Objective(), _cancel)
        runtime.set_adapter(adapter)
        assert _greedy_logprobs(runtime) == before
        assert not take_gradient(runtime).any()

    def test_nothing_outlives_a_change_of_adapter(self, engine: Engine, runtime: Runtime) -> None:
        def in_a_fresh_runtime(adapter: Adapter) -> Sequence[float]:
            fresh = engine.start(tiny_model())
            fresh.set_adapter(adapter)
            return _greedy_logprobs(fresh)

        first, second = (active_adapter(runtime.layer_shapes, seed) for seed in (1, 2))
        base = _greedy_logprobs(runtime)
        runtime.set_adapter(first)
        under_first = _greedy_logprobs(runtime)
        runtime.set_adapter(second)
        under_second = _greedy_logprobs(runtime)
        runtime.accumulate(BATCH, Objective())
        runtime.step(Optimizer(learning_rate=1e-2))
        assert base != under_first != under_second != _greedy_logprobs(runtime)
        np.testing.assert_allclose(under_second, in_a_fresh_runtime(second), atol=1e-4)
        np.testing.assert_allclose(_greedy_logprobs(runtime), in_a_fresh_runtime(runtime.get_adapter()), atol=1e-4)
        runtime.set_adapter(None)
        np.testing.assert_allclose(_greedy_logprobs(runtime), base, atol=1e-4)

    def test_a_step_moves_a_fresh_adapter_toward_the_rewarded_pair(self, runtime: Runtime) -> None:
        runtime.set_adapter(Adapter.fresh(runtime.layer_shapes, rank=8, seed=0))
        before = _scores(runtime)
        runtime.accumulate(BATCH, Objective())
        assert runtime.step(Optimizer(learning_rate=1e-4)) > 0
        gains = (_scores(runtime) - before).sum(axis=1)
        assert all(tensor.any() for tensor in runtime.get_adapter().tensors.values())
        assert gains[:2].min() > gains[2:].max()

    def test_the_adapter_can_be_switched_off_and_training_goes_on(self, runtime: Runtime) -> None:
        base = _scores(runtime)
        runtime.set_adapter(active_adapter(runtime.layer_shapes))
        adapted = _scores(runtime)
        assert abs(adapted - base).mean() > 0.1
        np.testing.assert_array_equal(_scores(runtime, adapted=False), base)
        np.testing.assert_array_equal(_scores(runtime), adapted)
        runtime.accumulate(BATCH, Objective())
        assert take_gradient(runtime).any()

    def test_an_adapter_whose_names_match_no_layer_is_refused(self, runtime: Runtime) -> None:
        adapter = active_adapter(runtime.layer_shapes)
        renamed = {name.replace("q_proj", "x_proj"): tensor for name, tensor in adapter.tensors.items()}
        with pytest.raises(InputError, match=r"layers\.0\.self_attn\.x_proj\.lora_A"):
            runtime.set_adapter(replace(adapter, tensors=renamed))

    def test_gradients_add_up_until_a_step(self, runtime: Runtime) -> None:
        runtime.set_adapter(active_adapter(runtime.layer_shapes))
        runtime.accumulate(BATCH, Objective())
        once = float(np.linalg.norm(take_gradient(runtime)))
        for _ in range(2):
            runtime.accumulate(BATCH, Objective())
        assert runtime.step(Optimizer(learning_rate=0.0)) == pytest.approx(2 * once, rel=1e-3)
        assert not take_gradient(runtime).any()

    def test_the_parts_of_an_update_add_up_to_the_gradient_of_the_whole(self, engine: Engine, runtime: Runtime) -> None:
        runtime.set_adapter(active_adapter(runtime.layer_shapes))
        whole = batch_of(12, [9, 2, 5])
        runtime.accumulate(whole, Objective())
        wanted = take_gradient(runtime)
        for part in (whole.rollouts[:1], whole.rollouts[1:]):
            runtime.accumulate(Batch(whole.prompt, part, update_tokens=whole.trained_tokens), Objective())
        assert relative_error(take_gradient(runtime), wanted) < engine.gradient_error

    def test_embeddings_are_those_of_the_stock_model_without_its_adapter(self, engine: Engine) -> None:
        comparison = Comparison(engine, tiny_model())
        if not isinstance(comparison.runtime, Embedder):
            pytest.skip("this runtime does not embed")
        adapted = _scores(comparison.runtime)
        comparison.check_embedder([7, 1, 200, 65, 7])
        np.testing.assert_array_equal(_scores(comparison.runtime), adapted)

    def test_updates_are_those_of_torchs_adamw_and_resume_from_their_state(self, runtime: Runtime) -> None:
        def flat(adapter: Adapter) -> torch.Tensor:
            return torch.tensor(np.concatenate([tensor.ravel() for _, tensor in sorted(adapter.tensors.items())]))

        adapter, state = active_adapter(runtime.layer_shapes), runtime.get_optimizer_state()
        wanted = flat(adapter).requires_grad_()
        stock = torch.optim.AdamW([wanted], lr=1e-2, weight_decay=0.01)
        for _ in range(3):
            runtime.set_adapter(adapter)
            runtime.accumulate(BATCH, Objective())
            wanted.grad = torch.tensor(take_gradient(runtime))
            assert torch.nn.utils.clip_grad_norm_(wanted, 0.01) > 0.01
            stock.step()
            runtime.set_optimizer_state(state)
            runtime.accumulate(BATCH, Objective())
            runtime.step(Optimizer(learning_rate=1e-2, max_gradient_norm=0.01))
            adapter, state = runtime.get_adapter(), runtime.get_optimizer_state()
        torch.testing.assert_close(flat(adapter), wanted.detach(), atol=1e-4, rtol=0)


class ExactSuite(Suite):
    """With what only float32 can promise."""

    def test_the_models_own_generation_config_is_ignored(self, engine: Engine, tmp_path: Path) -> None:
        folder = Path(shutil.copytree(tiny_model("qwen2"), tmp_path / "model"))
        greedy = {"do_sample": True, "top_k": 1, "repetition_penalty": 5.0, "suppress_tokens": list(range(30))}
        (folder / "generation_config.json").write_text(json.dumps(greedy))
        sampling = replace(EIGHT, group_size=16)
        [group] = engine.start(folder).sample([Prompt(PROMPT)], sampling)
        assert len(set(_tokens(group))) >= 15
        assert _tokens(group) == _tokens(engine.start(tiny_model("qwen2")).sample([Prompt(PROMPT)], sampling)[0])

    def test_greedy_takes_the_likeliest_token(self, runtime: Runtime) -> None:
        [[completion]] = runtime.sample([Prompt(PROMPT)], GREEDY)
        logprobs = np.concatenate(runtime.logprobs(PROMPT, [[token] for token in range(64)], 1.0))
        assert completion.tokens[0] == logprobs.argmax()
        assert completion.logprobs[0] == pytest.approx(logprobs.max(), abs=1e-4)

    def test_prompts_sampled_together_match_each_alone_even_with_end_tokens_inside(self, runtime: Runtime) -> None:
        prompts, sampling = [Prompt([5, 2, 7, 2, 9]), Prompt([5, 9])], replace(EIGHT, end_ids=frozenset([2]))
        for prompt, group in zip(prompts, runtime.sample(prompts, sampling), strict=True):
            for together, alone in zip(group, runtime.sample([prompt], sampling)[0], strict=True):
                assert together.tokens == alone.tokens
                np.testing.assert_allclose(together.logprobs, alone.logprobs, atol=1e-4)
                [scored] = runtime.logprobs(prompt.tokens, [together.tokens], 1.0)
                np.testing.assert_allclose(together.logprobs, scored, atol=1e-4)
