"""Tiny random-weight builds of eight model families, and a stand-in processor that needs no torchvision."""

import numpy as np
import tokenizers
import torch
import transformers
from transformers import AutoConfig, AutoModelForImageTextToText, BatchFeature

from lockin_measure.params import WORDINGS

MARKERS = ["<unk>", "<pad>", "<s>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
START, IMAGE, END, VIDEO = range(3, 7)
TEMPLATE = (
    "<s>{% for message in messages %}{{ message.role }}: {% for part in message.content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}"
    "{% endfor %} {% endfor %}assistant:"
)


def tokenizer():
    splitters = tokenizers.pre_tokenizers
    splitter = splitters.Sequence([splitters.BertPreTokenizer(), splitters.Digits(individual_digits=True)])
    without_room = ("fillers", "for_states")  # in the vocabulary
    notes = {name: own for name, own in WORDINGS.items() if name not in without_room}
    text = f"{notes} user assistant a 0 Where is screenshot located Save Open top bottom left right A B C D ?"
    text += " system Click (0123456789) red green"
    words = dict.fromkeys([*MARKERS, *(word for word, _ in splitter.pre_tokenize_str(text))])
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = splitter
    core.add_special_tokens(MARKERS)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="<unk>", pad_token="<pad>", bos_token="<s>"
    )


TEXT = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4, "head_dim": 16}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 1}
PATCHED = {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "out_hidden_size": 64}
PATCHED |= {"patch_size": 4}
SQUARE = {"num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
SQUARE |= {"image_size": 16, "patch_size": 4}
QWEN = {"image_token_id": IMAGE, "video_token_id": VIDEO, "vision_start_token_id": START, "vision_end_token_id": END}


def _mrope(sections, **more):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": sections, **more}}


# model type: (text config, vision config, the rest)
FAMILIES = {
    "qwen2_5_vl": (_mrope([2, 3, 3]), PATCHED | {"fullatt_block_indexes": [1], "window_size": 16}, QWEN),
    "qwen3_vl": (_mrope([4, 2, 2]), PATCHED | {"deepstack_visual_indexes": [0, 1]}, QWEN),
    "qwen3_5": (
        _mrope([2, 1, 1], partial_rotary_factor=0.5)
        | {"layer_types": ["linear_attention", "full_attention"] * 2}
        | {
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
        },
        PATCHED,
        QWEN,
    ),
    "llava_onevision1_5": ({"model_type": "qwen3"}, PATCHED, QWEN),
    "glm4v": (
        _mrope([2, 1, 1], partial_rotary_factor=0.5),
        PATCHED | {"image_size": 16},
        {"image_token_id": IMAGE, "image_start_token_id": START, "image_end_token_id": END},
    ),
    "internvl": ({"model_type": "qwen3"}, SQUARE, {"image_token_id": IMAGE}),
    "gemma3": (
        {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 12},
        SQUARE,
        {"image_token_index": IMAGE, "boi_token_index": START, "eoi_token_index": END, "mm_tokens_per_image": 4},
    ),
    "llava_next": (
        {"model_type": "llama"},
        SQUARE | {"model_type": "clip_vision_model"},
        {"image_token_index": IMAGE, "image_grid_pinpoints": [[16, 16]]},
    ),
}


def build(family, vision_changes=(), text_changes=(), **settings):
    """Weights at 1/sqrt(fan-in) and perturbed norms: the default initialisation would hide position and norm bugs."""
    text, vision, rest = FAMILIES[family]
    config = AutoConfig.for_model(
        family, text_config=TEXT | text | dict(text_changes), vision_config=vision | dict(vision_changes), **rest
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config, **settings)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
            elif "norm" in name:
                weight.add_(0.2 * torch.randn_like(weight))
    return model.eval()


class StandInProcessor:
    """Gives each family the inputs that its own processor would, from the pixels of a real image."""

    chat_template = TEMPLATE

    def __init__(self, family):
        self.family, self.tokenizer = family, tokenizer()

    def apply_chat_template(self, messages, **settings):
        return self.tokenizer.apply_chat_template(messages, chat_template=self.chat_template, **settings)

    def _pixels(self, image):
        """The image's inputs, and its number of tokens."""
        if "depth" in FAMILIES[self.family][1]:
            rows, columns = 2 * (image.height // 256), 2 * (image.width // 128)
            patches = torch.tensor(np.array(image.resize((4 * columns, 4 * rows))) / 128 - 1).float().reshape(-1, 48)
            patches = patches.repeat(1, 1 if self.family == "llava_onevision1_5" else 2)
            return {"pixel_values": patches, "image_grid_thw": torch.tensor([[1, rows, columns]])}, rows * columns // 4
        square = torch.tensor(np.array(image.resize((16, 16))) / 128 - 1).float().permute(2, 0, 1)[None]
        if self.family == "llava_next":
            return {"pixel_values": square.repeat(2, 1, 1, 1)[None], "image_sizes": torch.tensor([[16, 16]])}, 36
        return {"pixel_values": square}, 4

    def __call__(self, text, images, **settings):
        each, counts = zip(*map(self._pixels, images[0]), strict=True)
        pixels = {name: torch.cat([own[name] for own in each]) for name in each[0]}
        first, *rest = text[0].split(MARKERS[IMAGE])
        prompt = first + "".join(MARKERS[IMAGE] * count + after for count, after in zip(counts, rest, strict=True))
        inputs = dict(self.tokenizer([prompt], return_token_type_ids=False, **settings))
        if "image_grid_thw" in pixels or self.family == "gemma3":
            name = "token_type_ids" if self.family == "gemma3" else "mm_token_type_ids"
            inputs[name] = (inputs["input_ids"] == IMAGE).long()
        return BatchFeature(inputs | pixels)


def save_qwen(folder):
    """A local Qwen3-VL checkpoint with its real processor class, which needs torchvision."""
    sizes = {"patch_size": 4, "size": {"shortest_edge": 256, "longest_edge": 4096}}
    transformers.Qwen3VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(**sizes),
        video_processor=transformers.Qwen3VLVideoProcessor(**sizes),
        tokenizer=tokenizer(),
        chat_template=TEMPLATE,
    ).save_pretrained(folder)
    build("qwen3_vl").save_pretrained(folder)


def save_llava(folder):
    """A local LLaVA-NeXT checkpoint with its real processor class, which works without torchvision."""
    sizes = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
    transformers.LlavaNextProcessor(
        image_processor=transformers.LlavaNextImageProcessorPil(**sizes, image_grid_pinpoints=[[16, 16]]),
        tokenizer=tokenizer(),
        chat_template=TEMPLATE,
        patch_size=4,
        vision_feature_select_strategy="default",
        image_token=MARKERS[IMAGE],
        num_additional_image_tokens=1,
    ).save_pretrained(folder)
    build("llava_next").save_pretrained(folder)
