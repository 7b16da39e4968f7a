"""The fast path, for Llama-, Qwen2- and Qwen3-shaped models: each prompt is computed once for all its completions."""
