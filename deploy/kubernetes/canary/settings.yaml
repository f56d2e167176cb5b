# A window that moves in steps lets most turns find their history in the prefix cache.
generation_params:
  max_input_tokens: 1216
formatter:
  truncate_step: 384
