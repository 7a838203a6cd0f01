"""The usual way: one plain transformers forward, with hooks. It shares no code with the engine."""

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
    return logits.numpy(), torch.stack(states, dim=1).numpy()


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
