# The staged recipe: the fast recipe, with exits at which easy rows stop. It stacks on `custom` too. See docs/method.md.
extends: method/fast
model:
  method:
    name: mvp
    exits: [0.0, 0.17, 0.34, 0.5, 0.67, 0.84]
