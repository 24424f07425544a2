name: novel_set
