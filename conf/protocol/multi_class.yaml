name: multi_class
