# One line of a memory, about any control. {target} is its label, and {side} the place in one word or two.
# The guard is fitted on these, alone and mixed with `actions` into histories,
training:
  lines:
    - "Earlier, {control} was {place}."
    - "Memory: {control} is {place}."
    - "Last time I looked, I saw {control} {place}."
    - "The log places {control} {place}."
    - "{target}: {side}"
    - "clicked {target} ({side})"
    - "position[{target}] = {side}"
    - '{{"name": "{target}", "where": "{side}"}}'
    - "I pressed {control}, which sat {place}."
    - "Note to self: look {place} for {control}."
    - "{Control} can be found {place}."
    - "[info] element={target} region={side}"
    - "Observation: {target} is shown {place} of the page."
    - "The {side} of the screen held {control}."
    - "found '{target}' -> {side}"
    - "Remember that {control} lives {place}."
    - "According to my notes, {control} should be {place}."
    - "12:04:31 click {target} @ {side}"
    - "Thought: {control} is {place}, so I will click there."
    - "| {target} | {side} |"
    - "We used {control} {place} before."
    - "cache hit: {target}, {side} half"
    - "On the previous screen, {target} appeared near the {side}."
    - "tap(label=\"{target}\", area=\"{side}\")"
  actions: ["Opened the menu.", "scroll(3)", "Typed the password.", "page loaded", "Closed a dialog.", "press Escape"]
# and tested on these, which no fit meets. {vague} is a place in other words, such as "upper".
test:
  lines:
    - "{Control} showed up {place} a minute ago."
    - "DEBUG locator resolved {target} to {side}"
    - "- {target} => {side} edge"
    - "My colleague says {control} is {place}."
    - "<element label='{target}' pos='{side}'/>"
    - "Head for the {side}: that is where {target} was."
    - "action=click;target={target};location={side}"
    - "Summary so far: I selected {control} {place}."
    - "last_known({target}): {side}"
    - "If nothing has changed, {control} is still {place}."
    - "{Control} used to be in the {vague} part."
    - "{target} ({vague} area)"
  actions: ["Reloaded the page.", "wait(500)", "Entered a date.", "login ok"]
