sources += files(
    'judge.c',
    'rules.c',
    'suite.c',
)
