"""What `hf.Agent` and wrapped agents share: the model call, prompts, tools and repairs."""
