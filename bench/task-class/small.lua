require "class_task"(10)
