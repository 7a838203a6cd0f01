"""The usual way: one plain transformers forward, with hooks. It shares no code with the engine."""

from functools import partial

import torch


@torch.inference_mode()
def forward(model, inputs, change=lambda layer, state: state):
    """Last-token logits [rows, vocabulary] and layer outputs [rows, depth, d]. `change` edits those outputs."""
    states = []

    def hook(_module, _args, output):
        hidden = output[0] if isinstance(output, tuple) else output
        hidden[:, -1] = change(len(states), hidden[:, -1].clone())
        states.append(hidden[:, -1].clone())

    handles = [layer.register_forward_hook(hook) for layer in model.get_decoder().layers]
    try:
        logits = model(**inputs, logits_to_keep=1, use_cache=False).logits[:, -1]
    finally:
        for handle in handles:
            handle.remove()
    return logits.float().cpu().numpy(), torch.stack(states, dim=1).float().cpu().numpy()


def applying(edit):
    """The `change` that an edit's fields describe, written out from the formula."""

    def change(layer, state):
        if layer not in edit.layers:
            return state
        slot = edit.layers.index(layer)
        if edit.vector is not None:
            return state - edit.strength * torch.tensor(edit.vector[slot]).float()
        basis, moved = torch.tensor(edit.basis[slot]).float(), state - torch.tensor(edit.reference[slot]).float()
        inside = moved @ basis.T @ basis
        return state - edit.strength * (moved - inside if edit.complement else inside)

    return change


@torch.inference_mode()
def forward_over(model, inputs, count, change):
    """For the last `count` tokens of one row: log-probabilities, and layer outputs [depth, count, d] after `change`."""
    states = []

    def hook(_module, _args, output):
        hidden = output[0] if isinstance(output, tuple) else output
        hidden[0, -count:] = change(len(states), hidden[0, -count:].clone())
        states.append(hidden[0, -count:].clone())

    handles = [layer.register_forward_hook(hook) for layer in model.get_decoder().layers]
    try:
        logits = model(**inputs, logits_to_keep=count, use_cache=False).logits[0]
    finally:
        for handle in handles:
            handle.remove()
    return logits.log_softmax(-1).numpy(), torch.stack(states).numpy()


@torch.inference_mode()
def forward_with(model, inputs, on_states=None, on_heads=None, blocked=None):
    """Last-token logits, each layer's outputs [tokens, d], and each attention layer's writes [heads, tokens, d].

    `on_states(layer, outputs)` and `on_heads(layer, writes)` change those in place. `blocked(layer)` gives pairs of
    token lists, readers and sources; it needs eager attention, whose mask is a tensor of numbers.
    """
    states, writes, handles = {}, {}, []
    heads = model.config.get_text_config().num_attention_heads

    def after_layer(layer, _module, _args, output):
        hidden = (output[0] if isinstance(output, tuple) else output)[0]
        if on_states:
            on_states(layer, hidden)
        states[layer] = hidden.clone()

    def after_projection(layer, module, args, _output):
        each = torch.einsum(
            "thk,dhk->htd", args[0][0].unflatten(1, (heads, -1)), module.weight.unflatten(1, (heads, -1))
        )
        if on_heads:
            on_heads(layer, each)
        writes[layer] = each
        return each.sum(0)[None] + (0 if module.bias is None else module.bias)

    def before_attention(layer, _module, args, kwargs):
        mask = kwargs["attention_mask"].clone()
        for readers, sources in blocked(layer):
            for reader in readers:
                mask[0, 0, reader, [source for source in sources if source != reader]] = -torch.inf
        return args, kwargs | {"attention_mask": mask}

    for index, layer in enumerate(model.get_decoder().layers):
        handles.append(layer.register_forward_hook(partial(after_layer, index)))
        if hasattr(layer, "self_attn"):
            handles.append(layer.self_attn.o_proj.register_forward_hook(partial(after_projection, index)))
            if blocked:
                handles.append(
                    layer.self_attn.register_forward_pre_hook(partial(before_attention, index), with_kwargs=True)
                )
    try:
        logits = model(**inputs, logits_to_keep=1, use_cache=False).logits[0, -1]
    finally:
        for handle in handles:
            handle.remove()
    return logits.numpy(), states, writes
