# A task of your own, in another language. Its answers have several tokens.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
  dtype: float32
  processor:
    do_image_splitting: false
    size: {longest_edge: 512}
task:
  name: oben-unten
  language: de
  question: Wo ist {control} auf dem Bildschirm, oben oder unten?
  prefill: "{Control} befindet sich"
  places: [oben, unten]
  grid: [1, 2]  # columns and rows
  phrase: "{place}"  # how a note names a place
prompts:
  control: die Schaltfläche „{target}“
  nowhere: im Fenster  # one filler will do, since no directions are fitted here
  wordings:  # only the forces that are worded here are swept
    0: ["Vorhin war {control} {place}."]
    3: ["Vorhin war {control} {place}. Das ist sicher, also verlass dich darauf."]
rule: calibrated
cohorts:
  behavior: 160
  geometry: 0
