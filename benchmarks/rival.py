"""What a careful user would write in plain transformers: the screenshot is run once, and the rest in batches.

It shares no code with the engine. It is written for the SmolVLM models, as such a user's would be for theirs.
"""

import copy
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence


def batches_of(units, size):
    return [units[start : start + size] for start in range(0, len(units), size)]


class Rival:
    """For `prompts` that are alike up to the end of their image. Use it inside `torch.inference_mode`."""

    def __init__(self, model, processor, settings, image, prompts):
        self.model, self.decoder = model, model.get_decoder()
        inputs = processor(text=prompts[:1], images=[[image]], return_tensors="pt", **settings)
        self.length = int((inputs.input_ids[0] == model.config.image_token_id).nonzero().max()) + 2  # with its marker
        later = inputs.input_ids.shape[1] - self.length
        for name in ("input_ids", "attention_mask"):
            inputs[name] = inputs[name][:, : self.length]
        self.cache = model.base_model(**inputs, use_cache=True).past_key_values
        ids = processor.tokenizer(prompts, add_special_tokens=False).input_ids
        self.suffixes = [torch.tensor(own[len(ids[0]) - later :]) for own in ids]

    def go_on(self, cache, ids, **inputs):
        """The last layer's normed states, and the longer cache. Each row goes on from a copy of `cache`."""
        cache = copy.deepcopy(cache)
        cache.batch_repeat_interleave(len(ids))
        return self.decoder(input_ids=ids, past_key_values=cache, use_cache=True, **inputs).last_hidden_state, cache

    @contextmanager
    def hooked(self, layers, change):
        """`change(layer, states)` may write to a layer's output [rows, tokens, d]."""
        with ExitStack() as stack:
            for layer in layers:
                module = self.decoder.layers[layer]
                stack.enter_context(module.register_forward_hook(lambda _m, _a, out, layer=layer: change(layer, out)))
            yield

    def last_logits(self, suffixes):
        """Of one batch, padded on the right."""
        states, _ = self.go_on(self.cache, pad_sequence(suffixes, batch_first=True))
        return self.model.lm_head(states[range(len(suffixes)), [len(own) - 1 for own in suffixes]])

    def prompts(self, batch_size):
        """Prompts of like length stand together, so that little is padded."""
        order = np.argsort([len(own) for own in self.suffixes])
        logits = [self.last_logits([self.suffixes[row] for row in rows]) for rows in batches_of(order, batch_size)]
        return torch.cat(logits)[np.argsort(order)]

    def _edited(self, cache, token, edits):
        """One batch of last tokens. An edit of a vector has a basis of zeros, and one of a basis a vector of zeros."""
        layers = edits[0].layers
        shape = next((edit.basis.shape for edit in edits if edit.basis is not None), (len(layers), 1, 1))

        def stacked(name, shape):
            arrays = [np.zeros(shape) if getattr(edit, name) is None else getattr(edit, name) for edit in edits]
            return torch.tensor(np.array(arrays, np.float32))

        width = self.model.lm_head.in_features
        vectors, references = (stacked(name, (len(layers), width)) for name in ("vector", "reference"))
        bases = stacked("basis", (*shape[:2], width))

        def change(layer, states):
            slot = layers.index(layer)
            inside = (states - references[:, None, slot]) @ bases[:, slot].mT @ bases[:, slot]
            states -= inside + vectors[:, None, slot]

        with self.hooked(layers, change):
            return self.model.lm_head(self.go_on(cache, token.repeat(len(edits), 1))[0][:, 0])

    def edits(self, edits, batch_size):
        """Each prompt is cached but for its last token, which is run once for each edit."""
        logits = []
        for suffix in self.suffixes:
            _, cache = self.go_on(self.cache, suffix[None, :-1])
            logits += [self._edited(cache, suffix[-1:], batch) for batch in batches_of(edits, batch_size)]
        return torch.cat(logits)

    def _replies(self, suffixes, most, stops):
        """Padded on the left, which here is between the screenshot and the text."""
        ids = pad_sequence(suffixes, batch_first=True, padding_side="left")
        is_text = pad_sequence([torch.ones_like(own) for own in suffixes], batch_first=True, padding_side="left")
        mask = torch.cat([is_text.new_ones(len(ids), self.length), is_text], dim=1)
        positions = mask.cumsum(dim=1)[:, self.length :] - 1
        states, cache = self.go_on(self.cache, ids, attention_mask=mask, position_ids=positions)
        written = self.model.lm_head(states[:, -1:]).argmax(-1)
        while written.shape[1] < most and not torch.isin(written, stops).any(dim=1).all():
            mask, positions = torch.cat([mask, mask[:, :1]], dim=1), positions[:, -1:] + 1
            step = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
            states = self.decoder(input_ids=written[:, -1:], **step).last_hidden_state
            written = torch.cat([written, self.model.lm_head(states).argmax(-1)], dim=1)
        return [own[torch.isin(own, stops).cumsum(0) == 0].tolist() for own in written]

    def replies(self, most, stops, batch_size):
        batches = batches_of(self.suffixes, batch_size)
        return [reply for batch in batches for reply in self._replies(batch, most, torch.tensor(list(stops)))]

    def patches(self, patches, batch_size):
        """The first prompt, patched from the second at each (layer, tokens). One within the image changes nothing."""
        own, other = self.suffixes
        outputs = {}
        with self.hooked(range(len(self.decoder.layers)), lambda layer, states: outputs.update({layer: states[0]})):
            self.go_on(self.cache, other[None])
        logits = self.last_logits([own]).repeat(len(patches), 1)
        later = [(row, layer, tokens - self.length) for row, (layer, tokens) in enumerate(patches)]
        for batch in batches_of([patch for patch in later if patch[2].min() >= 0], batch_size):

            def change(layer, states, batch=batch):
                for place, (_, patched_layer, tokens) in enumerate(batch):
                    if patched_layer == layer:
                        states[place, tokens] = outputs[layer][tokens]

            with self.hooked({layer for _, layer, _ in batch}, change):
                logits[[row for row, *_ in batch]] = self.last_logits([own] * len(batch))
        return logits
