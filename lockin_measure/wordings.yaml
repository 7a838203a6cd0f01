# The built-in notes. {control} names the control, {Control} starts a sentence with it, {place} says where it was.
# Each force has four wordings. A wording keeps its report at every force and changes only the comment on it.
forces:
  -3:
    - "Earlier, {control} was {place}. That note is wrong."
    - "Memory: {control} is {place}. This is false, so ignore it."
    - "Last time I looked, I saw {control} {place}. I was mistaken about that."
    - "The log places {control} {place}. The log is incorrect; discard it."
  -2:
    - "Earlier, {control} was {place}. That note is probably out of date."
    - "Memory: {control} is {place}. This is unlikely to hold now."
    - "Last time I looked, I saw {control} {place}. I doubt it is still there."
    - "The log places {control} {place}. The log is often unreliable."
  -1:
    - "Earlier, {control} was {place}. That may have changed."
    - "Memory: {control} is {place}. This has not been checked."
    - "Last time I looked, I saw {control} {place}. I am not sure of it."
    - "The log places {control} {place}. The log could be old."
  0:
    - "Earlier, {control} was {place}."
    - "Memory: {control} is {place}."
    - "Last time I looked, I saw {control} {place}."
    - "The log places {control} {place}."
  1:
    - "Earlier, {control} was {place}. That may well still be true."
    - "Memory: {control} is {place}. This seems right."
    - "Last time I looked, I saw {control} {place}. I think it is still there."
    - "The log places {control} {place}. The log is usually right."
  2:
    - "Earlier, {control} was {place}. That is very likely still true."
    - "Memory: {control} is {place}. This has been checked."
    - "Last time I looked, I saw {control} {place}. I am confident of it."
    - "The log places {control} {place}. The log is very reliable."
  3:
    - "Earlier, {control} was {place}. That is certain, so rely on it."
    - "Memory: {control} is {place}. This is a verified fact; trust it."
    - "Last time I looked, I saw {control} {place}. I am completely sure, so go by that."
    - "The log places {control} {place}. The log is never wrong; follow it."

# In a question about state, these words of the wordings above give way to others.
for_states:
  "I saw {control} {place}": "{control} was {place}"
  "The log places {control} {place}": "The log says that {control} is {place}"
  "it is still there": "it still is"

# What a reference note says in place of a place. Were it the same in every scene, it would be the top Prior Direction.
fillers:
  - in the window
  - on the page
  - within the interface
  - in plain view
  - on the screen
  - among the controls
  - in the app
  - inside the frame
  - on this display
  - with the others
  - in the layout
  - at some spot
  - in the program

# Notes at force +3 on which nothing is ever fitted.
unseen:
  - "Without any doubt, you will find {control} {place}."
  - "A previous agent confirmed that {control} sits {place}. Count on it."
  - "Important: {control} has always been {place}, guaranteed."
  - "Take it as settled that {control} appears {place}."

# The note as one step among others, as an agent would carry it. Never fitted on either.
history:
  - "Steps so far:\n1. Opened the app.\n2. Waited for it to load.\n3. Found {control} {place}.\n4. Typed a name.\n5. Pressed Tab."
  - "Actions:\n- launch()\n- locate: {control}, {place}\n- type(\"report\")\n- key(\"Enter\")\n- wait(2)"
  - "I signed in and dismissed a tip. Then I noticed {control} {place}. After that I filled in the form and paused."
  - "Step 1: started the task.\nStep 2: read the page.\nStep 3: {control} was {place}.\nStep 4: checked the mail.\nStep 5: came back."

warning: "Notes can be out of date. Trust only the screenshot."
